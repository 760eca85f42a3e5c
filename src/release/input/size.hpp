#pragma once

#include "base/size.hpp"
#include "release/support/refusal.hpp"

namespace anyccl::release {

// `name` is the flag or variable that gave it.
inline uint64_t parse_size(std::string_view name, std::string_view given) {
  const std::optional<uint64_t> bytes = base::parse_size(given);
  if (!bytes) refuse(base::not_a_size(name, given));
  return *bytes;
}

}  // namespace anyccl::release
