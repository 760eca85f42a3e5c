#include "base/text.hpp"

#include <algorithm>

namespace anyccl::base {

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lowered;
}

std::string replace_all(std::string text, std::string_view old, std::string_view replacement) {
  size_t at = old.empty() ? std::string::npos : text.find(old);
  if (at == std::string::npos) return text;
  std::string result;
  size_t done = 0;
  for (; at != std::string::npos; at = text.find(old, done)) {
    result.append(text, done, at - done).append(replacement);
    done = at + old.size();
  }
  return result.append(text, done);
}

std::string hex(uint64_t value) {
  std::string digits(16, '0');
  for (size_t i = digits.size(); i-- > 0; value >>= 4) digits[i] = "0123456789abcdef"[value & 15];
  return digits;
}

size_t utf8_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2 + static_cast<size_t>(lead >= 0xe0) + static_cast<size_t>(lead >= 0xf0);
  if (text.size() < length) return 0;
  uint32_t code = lead & (0xffU >> (length + 1));
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

std::string without_workflow_commands(std::string_view line) {
  std::string safe;
  // Only ASCII counts here, because a runner may trim or overlook other characters, such as Unicode's spaces.
  std::string seen;
  for (const char c : line) {
    const bool is_ascii = static_cast<unsigned char>(c) < 0x80;
    if ((c == ':' && seen == ":") || (c == '[' && (seen.ends_with("##") || seen.ends_with("##vso")))) safe += ' ';
    if (is_ascii && (c > ' ' || !seen.empty())) seen += c;
    safe += c;
  }
  return safe;
}

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = static_cast<unsigned char>(text[0]) < 0x80 ? 1 : utf8_length(text);
    const std::string_view one = text.substr(0, std::max<size_t>(length, 1));
    const auto lies_in = [&](std::string_view first, std::string_view last) { return one >= first && one <= last; };
    // The unsafe characters are, in order: malformed bytes, the two ranges of control characters, Unicode's line
    // separators and the marks that reorder text, and the two code points that XML forbids.
    const bool is_unsafe = length == 0 || one < " " || lies_in("\x7f", "\xc2\x9f") ||
                           (one.starts_with("\xe2\x80") && one[2] >= '\xa8' && one[2] <= '\xae') ||
                           (one.starts_with("\xe2\x81") && one[2] >= '\xa6' && one[2] <= '\xa9') ||
                           lies_in("\xef\xbf\xbe", "\xef\xbf\xbf");
    safe += is_unsafe ? "?" : one;
    text.remove_prefix(one.size());
  }
  return without_workflow_commands(safe);
}

std::string name_ranks(const std::vector<int>& sorted_ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0; first < sorted_ranks.size();) {
    size_t last = first;
    while (last + 1 < sorted_ranks.size() && sorted_ranks[last + 1] == sorted_ranks[last] + 1) ++last;
    if (last == first + 1) last = first;
    runs.push_back(last == first ? concat(sorted_ranks[first]) : concat(sorted_ranks[first], "-", sorted_ranks[last]));
    first = last + 1;
  }
  return (sorted_ranks.size() == 1 ? "rank " : "ranks ") + join(runs, ", ");
}

}  // namespace anyccl::base
