#pragma once

#include <optional>
#include <string>

namespace anyccl::base {

// A library that is opened at run time. It is never closed, because GPU libraries leave threads and exit handlers
// behind.
class SharedLibrary {
 public:
  // Its symbols stay local, since NCCL and RCCL export the same names. On failure `error` has the loader's reason.
  static std::optional<SharedLibrary> open(const std::string& name, std::string& error);
  static std::optional<SharedLibrary> already_loaded(const std::string& name);

  // Looks for `symbol` in the library and in those that it depends on, and returns whether it was found.
  template <class Function>
  bool find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
    return function != nullptr;
  }

  std::string path() const;
  bool operator==(const SharedLibrary&) const = default;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* address_of(const char* symbol) const;

  void* handle_;
};

// Returns the absolute path of the loaded file that holds `address`, or "" if none does.
std::string path_of_code(const void* address);

}  // namespace anyccl::base
