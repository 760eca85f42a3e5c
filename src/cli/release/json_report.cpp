#include "cli/release/json_report.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "release/support/json_string.hpp"

namespace anyccl::cli {
namespace {

// NaN and the infinities are left alone, because nlohmann-json writes them as null.
void normalise(Json& value) {
  if (value.is_structured()) {
    for (Json& inner : value) normalise(inner);
  } else if (value.is_string()) {
    auto& text = value.get_ref<std::string&>();
    if (std::ranges::any_of(text, [](char c) { return (c & 0x80) != 0; })) text = release::to_valid_utf8(text);
  } else if (value.is_number_float() && std::isfinite(value.get<double>())) {
    std::array<char, 32> digits{};
    char* const end = std::to_chars(digits.data(), digits.data() + digits.size(), value.get<double>()).ptr;
    value = Json::parse(std::string(digits.data(), end));
  }
}

}  // namespace

void print_json_report(Json report) {
  normalise(report);
  print_json(report);
}

std::string json_report_line(Json report) {
  normalise(report);
  return report.dump();
}

}  // namespace anyccl::cli
