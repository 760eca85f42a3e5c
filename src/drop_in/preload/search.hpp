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

// Returns the library that ANYCCL_NCCL_LIBRARY or ANYCCL_RCCL_LIBRARY names, if one is set. It throws if the file is
// missing.
std::optional<RealLibrary> named_library();

// Returns a library with the file name of NCCL or RCCL that the process has loaded. It may be a drop-in.
std::optional<RealLibrary> loaded_library();

// Returns the library that the process would get if it asked for one now. `program` is its argv[0], and `opened` is the
// first file that it opens with dlopen.
std::optional<RealLibrary> expected_library(const char* program, const std::string& opened);

}  // namespace anyccl::drop_in
