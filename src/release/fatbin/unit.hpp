#pragma once

#include "release/binary/byte_rope.hpp"
#include "release/fatbin/code.hpp"

namespace anyccl::release::fatbin {

enum class UnitFormat { container, bundle, compressed_bundle, bundled_sections, offload_binaries, kpack, bare };

// The GPU code of one translation unit, or of one device link, for all of its architectures.
struct Unit {
  bool is_embedded() const { return role == Role::embedded; }

  UnitFormat format;
  Bytes bytes{};
  std::vector<Code> codes{};
  size_t section = 0;  // The index of its section, if it is in an ELF file.
  // With NVIDIA's relocatable device code, a unit may be the result of a device link or an input to one. An embedded
  // unit lies among other data, outside the sections in which compilers put GPU code.
  enum class Role { plain, linked, link_input, embedded } role = Role::plain;
  std::string_view embedded_in{};  // The name of the section that an embedded unit lies in, if there is one.
};

// Says for each of a unit's codes whether it is kept.
using KeepMask = std::vector<bool>;

}  // namespace anyccl::release::fatbin
