// Quoted strings for the files that the tools generate. JSON's syntax for them is valid in TOML, YAML and Starlark too.
#pragma once

#include <string>
#include <string_view>

#include "release/support/lists.hpp"

namespace anyccl::release {

// Returns the text with U+FFFD in place of each byte that is not part of a UTF-8 character.
std::string to_valid_utf8(std::string_view text);

// Returns the text as a JSON string, with its quotes. The text may hold any bytes.
std::string json_string(std::string_view text);
// Returns a JSON array of strings on one line, with `separator` between its items.
std::string json_string_list(const Names& items, const char* separator = ",");

}  // namespace anyccl::release
