#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace anyccl::cli {

using Json = nlohmann::ordered_json;

// Paths and names need not be UTF-8, so invalid bytes become U+FFFD and do not make this throw. A CI runner finds a
// workflow command anywhere in a line by its "##", which an escape hides from the runner but not from a JSON parser.
inline std::string json_text(const Json& value) {
  return base::replace_all(value.dump(2, ' ', false, Json::error_handler_t::replace), "##", R"(#\u0023)") + "\n";
}
inline void print_json(const Json& value) { fmt::print("{}", json_text(value)); }

}  // namespace anyccl::cli
