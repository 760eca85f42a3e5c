#pragma once

#include "release/binary/byte_rope.hpp"
#include "release/fatbin/code.hpp"

namespace anyccl::release::fatbin {

enum class UnitFormat { container, bundle, compressed_bundle, bundled_sections, kpack };

// The GPU code of one translation unit, or of one device link, for all of its architectures.
struct Unit {
  UnitFormat format;
  Bytes bytes{};
  std::vector<Code> codes{};
  size_t section = 0;  // The index of its section, if it is in an ELF file.
  // With NVIDIA's relocatable device code, a unit may be the result of a device link or an input to one.
  enum class Role { plain, linked, link_input } role = Role::plain;
};

// Says for each of a unit's codes whether it is kept.
using KeepMask = std::vector<bool>;

}  // namespace anyccl::release::fatbin
