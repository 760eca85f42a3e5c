#include "drop_in/library/libraries.hpp"

#include <link.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/shared_library.hpp"
#include "drop_in/loaded_paths.hpp"
#include "drop_in/placeholders.hpp"

namespace anyccl::drop_in {
namespace {

// These are not const, because the compiler must not rely on what they hold.
[[gnu::used]] std::array<char, kRoomForPath> real_library_path = {ANYCCL_REAL_LIBRARY_PLACEHOLDER};
[[gnu::used]] std::array<char, kRoomForPath> runtime_path = {ANYCCL_RUNTIME_PLACEHOLDER};

const base::SharedLibrary& real_library() {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is a dependency of the drop-in.
  static const base::SharedLibrary kLibrary = base::SharedLibrary::already_loaded(real_path()).value();
  return kLibrary;
}

struct Addresses {
  uintptr_t first = 0;
  uintptr_t bytes = 0;

  bool hold(uintptr_t address) const { return address - first < bytes; }
};

Addresses real_code() {
  Addresses code{reinterpret_cast<uintptr_t>(real_address("ncclCommInitRank"))};
  const auto look = [](dl_phdr_info* object, size_t /*size*/, void* result) {
    for (size_t i = 0; i < object->dlpi_phnum; ++i) {
      const Addresses segment{object->dlpi_addr + object->dlpi_phdr[i].p_vaddr, object->dlpi_phdr[i].p_memsz};
      auto& found = *static_cast<Addresses*>(result);
      if (object->dlpi_phdr[i].p_type != PT_LOAD || !segment.hold(found.first)) continue;
      found = segment;
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(look, &code);
  return code;
}

Runtime load_runtime() {
  std::string error;
  const std::optional<base::SharedLibrary> file = base::SharedLibrary::open(runtime_path.data(), error);
  if (!file) throw std::runtime_error(std::string("cannot load ") + runtime_path.data() + ": " + error);
  Runtime calls;
#define ANYCCL_FIND(name) \
  if (!file->find("anyccl_" #name, calls.name)) throw std::runtime_error(file->path() + " lacks anyccl_" #name);
  ANYCCL_RUNTIME_CALLS(ANYCCL_FIND)
  return calls;
}

}  // namespace

const char* real_path() { return real_library_path.data(); }

void* real_address(const char* name) {
  void* address = nullptr;
  real_library().find(name, address);
  return address;
}

bool InsideLibrary::is_caller(const void* return_address) {
  static const Addresses kCode = real_code();
  return depth != 0 || kCode.hold(reinterpret_cast<uintptr_t>(return_address));
}

std::string unwrapped_library() {
  std::vector<std::pair<std::string, void*>> real;
  std::vector<void*> wrapped;
  for (const std::string& path : loaded_paths()) {
    const std::string_view name = file_name(path);
    if (!name.starts_with("libnccl") && !name.starts_with("librccl")) continue;
    const std::optional<base::SharedLibrary> file = base::SharedLibrary::already_loaded(path);
    const char* (*wraps)() = nullptr;
    void* version = nullptr;  // The drop-in leaves this function to the real library.
    if (!file || !file->find("ncclGetVersion", version)) continue;
    if (file->find("anyccl_drop_in_wraps", wraps)) {
      wrapped.push_back(version);
    } else {
      real.emplace_back(path, version);
    }
  }
  std::erase_if(real, [&](const auto& library) { return std::ranges::count(wrapped, library.second) != 0; });
  return real.empty() ? "" : real[0].first;
}

const Runtime& runtime() {
  static const Runtime kRuntime = load_runtime();
  return kRuntime;
}

}  // namespace anyccl::drop_in

// libanyccl asks this, so as not to take the drop-in for the real library.
ANYCCL_EXPORT const char* anyccl_drop_in_wraps() { return anyccl::drop_in::real_path(); }
