#pragma once

#include <array>
#include <optional>

#include "release/support/bytes.hpp"

namespace anyccl::release::fatbin {

// A decoded x86-64 instruction, with the fields that a linker may have filled in kept apart from the rest.
struct Instruction {
  struct Field {
    uint8_t offset = 0;
    uint8_t size = 0;       // 0 if the instruction lacks the field.
    bool relative = false;  // If so, `value` is the absolute address that the field stands for.
    uint64_t value = 0;
  };

  static std::optional<Instruction> decode(Bytes code, uint64_t address);

  uint8_t length = 0;
  bool jumps_through_memory = false;
  std::array<Field, 3> fields;  // The displacement, and the immediates.
  std::string shape;            // Its bytes, with zeros for the fields.
};

}  // namespace anyccl::release::fatbin
