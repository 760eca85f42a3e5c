// Writes the JSON of reports, dumps and traces. libanyccl has no dependencies, so it cannot use a JSON library.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace anyccl::runtime {

// One JSON value, already encoded. The default is null.
class JsonText {
 public:
  JsonText() = default;
  JsonText(std::string_view text);  // Bytes that are not UTF-8 become U+FFFD.
  JsonText(const std::string& text) : JsonText(std::string_view(text)) {}
  JsonText(const char* text) : JsonText(std::string_view(text)) {}
  JsonText(bool value) : encoded_(value ? "true" : "false") {}
  JsonText(double value);
  template <std::integral Integer>
  JsonText(Integer value) : encoded_(std::to_string(value)) {}
  template <class Value>
  JsonText(const std::optional<Value>& value) : JsonText(value ? JsonText(*value) : JsonText()) {}
  template <class Value>
  JsonText(const std::vector<Value>& values) : encoded_("[") {
    for (const Value& value : values) append(JsonText(value).encoded_);
    encoded_ += ']';
  }

  using Members = std::vector<std::pair<std::string_view, JsonText>>;
  static JsonText object(const Members& members);

  const std::string& str() const { return encoded_; }

 private:
  void append(std::string_view item);

  std::string encoded_ = "null";
};

}  // namespace anyccl::runtime
