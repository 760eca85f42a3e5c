#pragma once

#include "base/environment.hpp"

namespace anyccl::base {

// Returns the path of anyccl's cache folder, which may not exist yet, or std::nullopt if none of these variables is
// set.
inline std::optional<std::string> cache_folder() {
  if (std::optional<std::string> own = environment("ANYCCL_CACHE_DIR")) return own;
  if (const std::optional<std::string> caches = environment("XDG_CACHE_HOME")) return *caches + "/anyccl";
  if (const std::optional<std::string> home = environment("HOME")) return *home + "/.cache/anyccl";
  return std::nullopt;
}

}  // namespace anyccl::base
