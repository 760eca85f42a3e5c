// Building and reading small pieces of text, without a formatting library: libanyccl has no dependencies.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace anyccl::base {

template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return std::move(text).str();
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::vector<std::string> split(std::string_view text, char separator);
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string replace_all(std::string text, std::string_view old, std::string_view replacement);
std::string hex(uint64_t value);

// The number that is the whole of `text`, white space aside.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = trim(text);
  Number value{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

// "rank 3", or "ranks 1, 4-7".
std::string name_ranks(const std::vector<int>& sorted_ranks);

// The length of the well-formed multi-byte sequence that starts `text`, or 0.
size_t utf8_length(std::string_view text);
// Replaces control characters and what is not UTF-8, so that text from elsewhere cannot drive a terminal or start a
// line.
std::string printable(std::string_view text);

}  // namespace anyccl::base
