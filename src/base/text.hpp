// Helpers that build and parse small pieces of text. They use no formatting library, because libanyccl has no
// dependencies.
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

// Parses all of `text` as one number, ignoring white space around it. Returns std::nullopt for anything else.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = trim(text);
  Number value{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

// Returns text such as "rank 3" or "ranks 1, 4-7".
std::string name_ranks(const std::vector<int>& sorted_ranks);

// Returns the length of the well-formed multi-byte UTF-8 sequence at the start of `text`, or 0 if there is none. `text`
// must not be empty.
size_t utf8_length(std::string_view text);
// Puts a space into each mark that a CI runner would take for a workflow command: "::" at the start of the line, and
// "##[" or "##vso[" anywhere.
std::string without_workflow_commands(std::string_view line);
// Replaces control characters and malformed UTF-8 with "?" and breaks up workflow commands, so that untrusted text
// cannot control a terminal or a CI runner, or start a new line.
std::string printable(std::string_view text);

}  // namespace anyccl::base
