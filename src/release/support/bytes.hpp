// Helpers that read untrusted binary data with bounds checks.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

#include "release/support/error.hpp"

namespace anyccl::release {

static_assert(std::endian::native == std::endian::little, "all formats here are little-endian");

using Bytes = std::string_view;

// A function that receives data piece by piece.
using Sink = std::function<void(Bytes)>;

// Returns a part of `bytes`, and throws if it reaches beyond their end. `what` names the part in the message.
inline Bytes slice(Bytes bytes, uint64_t offset, uint64_t size, std::string_view what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    throw_error("truncated or corrupt: ", what, " needs ", size, " bytes at offset ", offset, ", but there are only ",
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

// Returns the string at `offset`, up to the first NUL or the end of the bytes.
inline std::string_view text_at(Bytes bytes, uint64_t offset) {
  const Bytes rest = offset < bytes.size() ? bytes.substr(offset) : Bytes();
  return rest.substr(0, rest.find('\0'));
}

}  // namespace anyccl::release
