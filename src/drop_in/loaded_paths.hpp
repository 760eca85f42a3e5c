#pragma once

#include <link.h>

#include <string>
#include <string_view>
#include <vector>

namespace anyccl::drop_in {

inline std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// Returns the paths of the objects that this process has loaded, in the loader's order.
inline std::vector<std::string> loaded_paths() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* object, size_t /*size*/, void* list) {
    static_cast<decltype(paths)*>(list)->emplace_back(object->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

}  // namespace anyccl::drop_in
