// Finds the NCCL or RCCL that this process would load, without loading it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace anyccl::drop_in {

struct Product {
  const char* soname;
  std::string_view stem;  // The names of the library's files begin with this.
  const char* variable;
};

struct RealLibrary {
  const Product* product;
  std::string path;
};

// Returns the product that the name of a file stands for, or null.
const Product* product_of(std::string_view path);

// Returns the file that the product's variable names, if that is set. It throws if the file is missing.
std::optional<RealLibrary> named_library(const Product& product);

// Returns the first library with a file name of NCCL's or RCCL's that the process has loaded. It may be a drop-in.
std::optional<RealLibrary> loaded_library(const Product* product = nullptr);

struct NeededLibrary {
  const Product* product;
  std::string name;                 // The name under which it is asked for.
  std::optional<std::string> path;  // The file that the loader would find.
};

// Follows the dynamic loader's search for what dlopen(name) would load, and returns the first NCCL or RCCL among that.
// `caller` is an address in the code that calls dlopen.
std::optional<NeededLibrary> library_needed_by(const std::string& name, const void* caller);

}  // namespace anyccl::drop_in
