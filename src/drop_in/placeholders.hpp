// The installed drop-in is a template. It holds these texts, each padded to kRoomForPath bytes, and a copy that
// `anyccl exec` makes for one real library has paths in their place. CMakeLists.txt has the first text too.
#pragma once

#include <cstddef>

#define ANYCCL_REAL_LIBRARY_PLACEHOLDER "this-library-loads-only-under-anyccl-exec"
#define ANYCCL_RUNTIME_PLACEHOLDER "the-path-of-libanyccl-goes-here"

namespace anyccl::drop_in {

inline constexpr size_t kRoomForPath = 4096;

}  // namespace anyccl::drop_in
