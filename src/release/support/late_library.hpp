// libcurl and libarchive bring some forty libraries with them, which would add 15 ms to the start of every command.
// So they are loaded on first use.
#pragma once

#include "base/shared_library.hpp"
#include "release/support/refusal.hpp"

namespace anyccl::release {

class LateLibrary {
 public:
  LateLibrary(const char* soname, const char* package) : soname_(soname) {
    std::string error;
    library_ = base::SharedLibrary::open(soname, error);
    if (!library_) refuse("cannot load ", soname, " (", error, "); install it with apt-get install ", package);
  }

  template <class Function>
  Function* function(const char* name) const {
    Function* found = nullptr;
    if (!library_->find(name, found)) refuse(soname_, " is too old: it lacks ", name);
    return found;
  }

 private:
  const char* soname_;
  std::optional<base::SharedLibrary> library_;
};

// A member that holds the function PREFIX_NAME, in a struct whose first member is the LateLibrary `library`.
#define ANYCCL_LATE_FUNCTION(prefix, name) \
  decltype(&prefix##_##name) const name = library.function<decltype(prefix##_##name)>(#prefix "_" #name)

}  // namespace anyccl::release
