#pragma once

#include "runtime/api/create.hpp"

namespace anyccl::runtime {

// Collective. Puts `direct` beside a `vendor` back end where the ranks' settings, or a stored measurement, ask for it.
// Any other back end comes back as it is.
std::unique_ptr<Backend> combine_if_wanted(const Recipe& recipe, std::unique_ptr<Backend> backend);

}  // namespace anyccl::runtime
