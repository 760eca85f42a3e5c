#include "release/support/json_string.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace anyccl::release {

std::string to_valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t length = static_cast<unsigned char>(text[0]) < 0x80 ? 1 : base::utf8_length(text);
    valid += length != 0 ? text.substr(0, length) : "\xEF\xBF\xBD";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return valid;
}

std::string json_string(std::string_view text) { return nlohmann::json(to_valid_utf8(text)).dump(); }

std::string json_string_list(const Names& items, const char* separator) {
  Names quoted = items;
  for (std::string& item : quoted) item = json_string(item);
  return "[" + base::join(quoted, separator) + "]";
}

}  // namespace anyccl::release
