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

std::string printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(safe, [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return safe;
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
