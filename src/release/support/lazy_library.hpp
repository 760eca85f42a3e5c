// libcurl and libarchive bring some forty libraries with them, which would add 15 ms to the start of every command.
// So they are loaded on first use.
#pragma once

#include "base/shared_library.hpp"
#include "release/support/error.hpp"

namespace anyccl::release {

class LazyLibrary {
 public:
  LazyLibrary(const char* soname, const char* package) : soname_(soname) {
    std::string error;
    library_ = base::SharedLibrary::open(soname, error);
    if (!library_) throw_error("cannot load ", soname, " (", error, "); install it with apt-get install ", package);
  }

  template <class Function>
  Function* function(const char* name) const {
    Function* found = nullptr;
    if (!library_->find(name, found)) throw_error(soname_, " is too old: it lacks ", name);
    return found;
  }

 private:
  const char* soname_;
  std::optional<base::SharedLibrary> library_;
};

// Declares a member that points to the function PREFIX_NAME. The enclosing struct's first member must be a LazyLibrary
// named `library`.
#define ANYCCL_LAZY_FUNCTION(prefix, name) \
  decltype(&prefix##_##name) const name = library.function<decltype(prefix##_##name)>(#prefix "_" #name)

}  // namespace anyccl::release
