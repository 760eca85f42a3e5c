// The proof that two files have the same host code. It walks both side by side: every instruction and every byte of
// data must be equal, but for addresses, which must stand for the same thing.
#pragma once

#include "release/fatbin/compare/difference.hpp"
#include "release/fatbin/compare/image.hpp"

namespace anyccl::release::fatbin {

struct Mismatch {
  enum class Nature {
    interface,  // A symbol, or a library that is needed.
    size,       // Of a section.
    shape,      // Other instructions stand there.
    value,      // Another number or target, in the same place.
    doubtful    // Constants lie differently, perhaps for no reason that matters.
  };

  Nature nature;
  Difference difference;
};

// Empty if they are the same. Once a size or a shape differs, the walk is out of step and finds values that do not.
std::vector<Mismatch> walk_in_lockstep(const Image& a, const Image& b);

}  // namespace anyccl::release::fatbin
