#pragma once

#include <fmt/core.h>

#include "base/text.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release {

// Quotes the text so that a POSIX shell reads it as one literal word.
inline std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("+,-./:=@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  return "'" + base::replace_all(text, "'", R"('\'')") + "'";
}

// Returns a command line for people to read and paste. It is one line, with no control character or workflow command.
inline std::string shell_line(Names words) {
  for (std::string& word : words) {
    if (base::printable(word) == word) {
      // Quote only the value, as a person would type it: --flag='some value'.
      const size_t value = word.starts_with("--") && word.find('=') != std::string::npos ? word.find('=') + 1 : 0;
      word = (value != 0 ? shell_word(word.substr(0, value)) : "") + shell_word(word.substr(value));
      continue;
    }
    std::string escaped = "$'";
    for (const char c : word) {
      const bool is_plain = c >= ' ' && c <= '~' && c != '\'' && c != '\\' && c != '#';
      escaped += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
    word = escaped + "'";
  }
  return base::join(words, " ");
}

}  // namespace anyccl::release
