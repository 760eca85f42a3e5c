#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace anyccl::cli {

using Json = nlohmann::ordered_json;

// Paths and names need not be UTF-8.
inline void print_json(const Json& value) {
  fmt::print("{}\n", value.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace anyccl::cli
