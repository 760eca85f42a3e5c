#include "runtime/core/json_text.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.hpp"

namespace anyccl::runtime {

JsonText::JsonText(std::string_view text) : encoded_("\"") {
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text[0]);
    const size_t length = first < 0x80 ? 1 : base::utf8_length(text);
    if (length == 0) {
      encoded_ += "\\ufffd";
    } else if (first < 0x20 || first == '"' || first == '\\') {
      encoded_ += "\\u" + base::hex(first).substr(12);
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

}  // namespace anyccl::runtime
