#include "base/json_text.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.hpp"

namespace anyccl::base {
namespace {

// The length of the well-formed multi-byte sequence that starts `text`, or 0.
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

}  // namespace

JsonText::JsonText(std::string_view text) : encoded_("\"") {
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text[0]);
    const size_t length = first < 0x80 ? 1 : utf8_length(text);
    if (length == 0) {
      encoded_ += "\\ufffd";
    } else if (first < 0x20 || first == '"' || first == '\\') {
      encoded_ += "\\u" + hex(first).substr(12);
    } else {
      encoded_ += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  encoded_ += '"';
}

JsonText::JsonText(double value) {
  if (!std::isfinite(value)) return;
  std::array<char, 32> digits{};
  encoded_.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

JsonText JsonText::object(const Members& members) {
  JsonText json;
  json.encoded_ = '{';
  for (const auto& [key, value] : members) json.append(JsonText(key).encoded_ + ':' + value.encoded_);
  json.encoded_ += '}';
  return json;
}

void JsonText::append(std::string_view item) {
  if (encoded_.size() > 1) encoded_ += ',';
  encoded_ += item;
}

}  // namespace anyccl::base
