#include "base/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

namespace anyccl::base {
namespace {

std::string absolute(const char* path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

}  // namespace

std::optional<SharedLibrary> SharedLibrary::open(const std::string& name, std::string& error) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle);
  const char* reason = dlerror();
  error = reason != nullptr ? reason : "the loader gave no reason";
  if (error.starts_with(name + ": ")) error.erase(0, name.size() + 2);
  return std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::already_loaded(const std::string& name) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) return SharedLibrary(handle);
  return std::nullopt;
}

void* SharedLibrary::address_of(const char* symbol) const { return dlsym(handle_, symbol); }

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? absolute(map->l_name) : "";
}

std::string path_of_code(const void* address) {
  Dl_info info = {};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? absolute(info.dli_fname) : "";
}

}  // namespace anyccl::base
