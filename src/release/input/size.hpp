#pragma once

#include "base/size.hpp"
#include "release/support/error.hpp"

namespace anyccl::release {

// `name` is the flag or variable that the value came from, for the error message.
inline uint64_t parse_size(std::string_view name, std::string_view given) {
  const std::optional<uint64_t> bytes = base::parse_size(given);
  if (!bytes) throw_error(base::not_a_size(name, given));
  return *bytes;
}

}  // namespace anyccl::release
