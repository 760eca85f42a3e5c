// As much of Buck's and Bazel's language as it takes to edit labels and lists.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace anyccl::release::snapshot {

bool is_starlark_file(std::string_view path);

struct Token {
  enum class Kind : uint8_t { word, string, sign };

  Kind kind;
  std::string_view text;  // A view of the file. A string has its quotes.
  int depth;              // In brackets. A bracket is outside itself.
  bool starts_line;
};

// Without comments. Any text has tokens.
std::vector<Token> tokens_of(std::string_view text);

// Whether the token at `index` is the name in `name = value`.
bool is_assigned(const std::vector<Token>& tokens, size_t index);

// Replaces a view of the file.
struct Edit {
  std::string_view old_text;
  std::string new_text;
};

// Makes `item` the first of the list that is assigned to the name at `index`, whatever expression that is.
std::vector<Edit> put_first(const std::vector<Token>& tokens, size_t index, const std::string& item);
std::string with_edits(std::string_view text, std::vector<Edit> edits);

}  // namespace anyccl::release::snapshot
