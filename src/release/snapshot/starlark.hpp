// A tokeniser for Starlark, the language of Buck and Bazel, which does just enough to edit labels and lists.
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
  std::string_view text;  // A view of the file. A string includes its quotes.
  int depth;              // The number of open brackets around it. A bracket does not count itself.
  bool starts_line;
};

// Comments are left out. It accepts any text, even if that is not valid Starlark.
std::vector<Token> tokens_of(std::string_view text);

// Returns whether the token at `index` is the name in `name = value`.
bool is_assigned(const std::vector<Token>& tokens, size_t index);

// Replaces `old_text`, which must be a view of the file.
struct Edit {
  std::string_view old_text;
  std::string new_text;
};

// Returns the edits that put `item` first in the list that is assigned to the name at `index`, whatever expression
// gives that list.
std::vector<Edit> put_first(const std::vector<Token>& tokens, size_t index, const std::string& item);
std::string with_edits(std::string_view text, std::vector<Edit> edits);

}  // namespace anyccl::release::snapshot
