// Names what differs between two files, however their layout has shifted. Functions, data and strings are matched by
// their content, with all addresses left out. This can find differences, but cannot prove that there are none.
#pragma once

#include "release/fatbin/compare/difference.hpp"
#include "release/fatbin/compare/image.hpp"

namespace anyccl::release::fatbin {

std::vector<Difference> compare_contents(const Image& a, const Image& b);

}  // namespace anyccl::release::fatbin
