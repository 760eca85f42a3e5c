#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace anyccl::cli {

using Json = nlohmann::ordered_json;

// Paths and names need not be UTF-8, so invalid bytes become U+FFFD and do not make this throw.
inline std::string json_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}
inline void print_json(const Json& value) { fmt::print("{}", json_text(value)); }

}  // namespace anyccl::cli
