#pragma once

#include "base/text.hpp"

namespace anyccl::base {

// Parses a number of bytes as people write it, such as 8, 4K, 1.5M or 2GiB. All units are powers of 1024.
inline std::optional<uint64_t> parse_size(std::string_view given) {
  std::string text = lower_case(trim(given));
  if (text.ends_with("ib")) text.resize(text.size() - 2);
  if (text.ends_with('b')) text.pop_back();
  const size_t unit = text.empty() ? std::string::npos : std::string_view("kmgt").find(text.back());
  if (unit != std::string::npos) text.pop_back();
  const double scale = unit == std::string::npos ? 1 : static_cast<double>(uint64_t{1} << (10 * (unit + 1)));
  const double bytes = parse_number<double>(text).value_or(-1) * scale;
  if (bytes >= 0 && bytes <= 0x1p50) return static_cast<uint64_t>(bytes);
  return std::nullopt;
}

inline std::string not_a_size(std::string_view name, std::string_view given) {
  return concat(name, " is '", given, "'; expected a size such as 8, 4K, 1.5M or 2G");
}

}  // namespace anyccl::base
