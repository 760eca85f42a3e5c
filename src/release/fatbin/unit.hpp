#pragma once

#include "release/binary/patchwork.hpp"
#include "release/fatbin/code.hpp"

namespace anyccl::release::fatbin {

enum class Format { container, bundle, compressed_bundle, bundled_sections, kpack };

// The GPU code of one translation unit, or of one device link, for all of its architectures.
struct Unit {
  Format format;
  Bytes bytes{};
  std::vector<Code> codes{};
  size_t section = 0;  // In an ELF file.
  // With NVIDIA's relocatable device code: what a device link has made, and what went into one.
  enum class Role { plain, linked, link_input } role = Role::plain;
};

// For each of a unit's codes.
using Selection = std::vector<bool>;

}  // namespace anyccl::release::fatbin
