// Reading untrusted binary data.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace anyccl::release {

static_assert(std::endian::native == std::endian::little, "all formats here are little-endian");

using Bytes = std::string_view;

// A file that cannot be used, or a request that cannot be met. The message says why.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... why) {
  throw Refusal(base::concat(why...));
}

// Puts `where` in front of the refusals of `action`.
template <class Action>
auto within(std::string_view where, Action action) {
  try {
    return action();
  } catch (const Refusal& refusal) {
    if (where.empty()) throw;
    refuse(where, ": ", refusal.what());
  }
}

inline Bytes slice(Bytes bytes, uint64_t offset, uint64_t size, std::string_view what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    refuse("truncated or corrupt: ", what, " needs ", size, " bytes at offset ", offset, ", but there are only ",
           bytes.size());
  }
  return bytes.substr(offset, size);
}

template <class Value>
Value read(Bytes bytes, uint64_t offset, std::string_view what) {
  Value value;
  std::memcpy(&value, slice(bytes, offset, sizeof value, what).data(), sizeof value);
  return value;
}

template <class Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Up to the first NUL, or to the end.
inline std::string_view text_at(Bytes bytes, uint64_t offset) {
  const Bytes rest = offset < bytes.size() ? bytes.substr(offset) : Bytes();
  return rest.substr(0, rest.find('\0'));
}

}  // namespace anyccl::release
