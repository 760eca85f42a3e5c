// Proves that two files have the same host code, although their addresses differ because their GPU code has different
// sizes.
//
// The walk goes through sections of the same name side by side. Every instruction and every byte of data must be equal,
// except for addresses. Two addresses match if they stand for the same thing: the same offset in the same section, the
// same symbol through the PLT or GOT, or the start of some GPU code.
//
// Constants are the exception, because linkers reorder them. A pair of addresses in a section of constants is accepted
// for the moment, and noted as a use. Afterwards the bytes at each noted pair are compared. Those may point to more
// constants, so this repeats until no new pair turns up.
#pragma once

#include "release/fatbin/compare/difference.hpp"
#include "release/fatbin/compare/image.hpp"

namespace anyccl::release::fatbin {

struct Mismatch {
  enum class Category {
    interface,  // A symbol or a needed library differs.
    size,       // A section's size differs.
    shape,      // The instructions differ.
    value,      // A number or a target differs, in the same place.
    doubtful    // Constants are laid out differently, which may not matter.
  };

  Category category;
  Difference difference;
};

// The result is empty if the host code is the same. Once a size or an instruction differs, the walk is out of step, and
// may report values that do not really differ.
std::vector<Mismatch> walk_in_lockstep(const Image& a, const Image& b);

}  // namespace anyccl::release::fatbin
