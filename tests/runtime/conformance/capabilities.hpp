// What the manual says that each back end supports. The table is written out here, and not asked of the product,
// because a back end that wrongly refused a call would also say that it lacks that call.
#pragma once

#include <string_view>

#include "support/platform.hpp"

namespace anyccl::test {

struct Capabilities {
  const char* backend;       // The name that anyccl_collective_available takes.
  std::string_view library;  // The folder of the fake library, or empty if the row holds for any library.
  bool reduces_fp8;

  bool supports(anyccl_collective kind, anyccl_dtype dtype) const;
};

// Throws if the table has no row for the platform.
Capabilities capabilities_of(const Platform& platform);

bool reduces(anyccl_collective kind);
bool has_root(anyccl_collective kind);

}  // namespace anyccl::test
