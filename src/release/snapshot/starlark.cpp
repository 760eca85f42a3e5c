#include "release/snapshot/starlark.hpp"

#include <utility>

#include "release/snapshot/paths.hpp"

namespace anyccl::release::snapshot {
namespace {

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

size_t end_of_string(std::string_view text, size_t start) {
  const std::string triple(3, text[start]);
  const std::string_view quote = text.substr(start, text.substr(start).starts_with(triple) ? 3 : 1);
  for (size_t i = start + quote.size(); i < text.size(); ++i) {
    if (text.substr(i).starts_with(quote)) return i + quote.size();
    if (text[i] == '\n' && quote.size() == 1) return i;
    if (text[i] == '\\') ++i;
  }
  return text.size();
}

}  // namespace

bool is_starlark_file(std::string_view path) {
  static const Names names = {"BUCK", "BUCK.v2", "TARGETS", "TARGETS.v2", "BUILD", "BUILD.bazel", "PACKAGE"};
  return path.ends_with(".bzl") || has(names, last_part(path));
}

std::vector<Token> tokens_of(std::string_view text) {
  std::vector<Token> tokens;
  int depth = 0;
  bool starts_line = true;
  for (size_t i = 0, end = 0; i < text.size(); i = end) {
    const char c = text[i];
    end = c == '#' ? std::min(text.find('\n', i), text.size()) : i + 1;
    if (c == '\\') end = std::min(text.find('\n', i), text.size() - 1) + 1;
    starts_line = starts_line || c == '\n';
    if (c == '#' || c == '\\' || std::isspace(static_cast<unsigned char>(c)) != 0) continue;
    const auto kind = c == '"' || c == '\''  ? Token::Kind::string
                      : is_word_character(c) ? Token::Kind::word
                                             : Token::Kind::sign;
    if (kind == Token::Kind::string) end = end_of_string(text, i);
    while (kind == Token::Kind::word && end < text.size() && is_word_character(text[end])) ++end;
    if (kind == Token::Kind::sign && c == '=' && text.substr(i).starts_with("==")) ++end;
    if (c == ')' || c == ']' || c == '}') --depth;
    tokens.push_back({kind, text.substr(i, end - i), depth, std::exchange(starts_line, false)});
    if (c == '(' || c == '[' || c == '{') ++depth;
  }
  return tokens;
}

bool is_assigned(const std::vector<Token>& tokens, size_t index) {
  return index + 2 < tokens.size() && tokens[index].kind == Token::Kind::word && tokens[index + 1].text == "=";
}

std::vector<Edit> put_first(const std::vector<Token>& tokens, size_t index, const std::string& item) {
  const int depth = tokens[index].depth;
  const size_t first = index + 2;
  bool has_condition = false;
  bool has_loop = false;
  size_t end = first + 1;
  for (; end < tokens.size() && tokens[end].depth >= depth; ++end) {
    const Token& token = tokens[end];
    const bool closes = token.text == ")" || token.text == "]" || token.text == "}";
    if (token.depth == depth &&
        (token.text == "," || token.text == ";" || (depth == 0 && token.starts_line && !closes)))
      break;
    has_condition = has_condition || (token.depth == depth && (token.text == "if" || token.text == "or"));
    has_loop = has_loop || (token.depth == depth + 1 && token.text == "for");
  }
  const std::string_view value = tokens[first].text;
  const std::string_view last = tokens[end - 1].text;
  if (has_condition) return {{value.substr(0, 0), "[" + item + "] + ("}, {last.substr(last.size()), ")"}};
  if (value != "[" || has_loop || first + 1 == end) return {{value.substr(0, 0), "[" + item + "] + "}};
  const Token& next = tokens[first + 1];
  if (next.text == "]") return {{value, "[" + item}};
  if (!next.starts_line) return {{value, "[" + item + ", "}};
  // The next item is on a line of its own, so the new one gets its own line with the same indentation.
  const std::string_view gap(value.data() + 1, next.text.data());
  const size_t line_end = gap.rfind('\n');
  const std::string_view indent = gap.substr(line_end > 0 && gap[line_end - 1] == '\r' ? line_end - 1 : line_end);
  return {{next.text.substr(0, 0), item + "," + std::string(indent)}};
}

std::string with_edits(std::string_view text, std::vector<Edit> edits) {
  std::ranges::stable_sort(edits, {},
                           [](const Edit& edit) { return std::pair(edit.old_text.data(), edit.old_text.size()); });
  std::string result;
  const char* done = text.data();
  for (const Edit& edit : edits) {
    result.append(done, edit.old_text.data()).append(edit.new_text);
    done = edit.old_text.data() + edit.old_text.size();
  }
  return result.append(done, text.data() + text.size());
}

}  // namespace anyccl::release::snapshot
