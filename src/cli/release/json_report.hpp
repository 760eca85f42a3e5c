// Helpers for the JSON reports of the stage, artifact, bisect and snapshot commands.
#pragma once

#include <optional>
#include <string>

#include "cli/json_output.hpp"

namespace anyccl::cli {

template <class Value>
Json value_or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Both functions first bring the report into the form that its readers rely on. Each byte that is not UTF-8 becomes
// U+FFFD, and a floating-point number is written in its shortest form, so a confidence of 1 is `1` and not `1.0`.
void print_json_report(Json report);
std::string json_report_line(Json report);

}  // namespace anyccl::cli
