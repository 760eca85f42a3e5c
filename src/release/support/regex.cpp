#include "release/support/regex.hpp"

#include <re2/re2.h>

#include "release/support/error.hpp"

namespace anyccl::release {
namespace {

std::string expression_of(const std::string& glob) {
  const Names names = base::split(glob, '/');
  std::string expression;
  bool needs_slash = false;
  for (size_t i = 0; i < names.size(); ++i) {
    const bool spans = names[i] == "**" && names.size() > 1;
    if (spans && i + 1 == names.size()) return expression + (needs_slash ? "(?:/.*)?" : ".*");
    if (needs_slash) expression += '/';
    needs_slash = !spans;
    if (spans) {
      expression += "(?:.*/)?";
      continue;
    }
    for (const char c : names[i]) expression += c == '*' || c == '?' ? "[^/]*" : RE2::QuoteMeta(std::string(1, c));
  }
  return expression;
}

}  // namespace

Regex::Regex(const std::string& expression) {
  RE2::Options options(RE2::Latin1);  // File names are bytes, and need not be UTF-8.
  options.set_log_errors(false);
  options.set_dot_nl(true);
  compiled_ = std::make_shared<RE2>(expression, options);
  if (!compiled_->ok()) {
    throw_error(
        "'", expression, "' is not a regular expression: ", compiled_->error(),
        compiled_->error_code() == RE2::ErrorBadPerlOp ? " (RE2's syntax has no look-ahead or look-behind)" : "");
  }
}

Regex Regex::by_lines(const std::string& expression) {
  const Regex as_typed(expression);  // If it is invalid, the error quotes it as the user typed it.
  return Regex("(?m-s)" + expression);
}

Regex Regex::of_globs(const Names& globs) {
  Names expressions;
  for (const std::string& glob : globs) expressions.push_back(expression_of(glob));
  return Regex("^(?:" + base::join(expressions, "|") + ")$");
}

bool Regex::is_found_in(std::string_view text) const {
  return RE2::PartialMatch({text.data(), text.size()}, *compiled_);
}

Names Regex::captures_in(std::string_view text) const {
  const std::vector<std::string_view> parts = captured_parts_of(text);
  return {parts.begin(), parts.end()};
}

std::vector<std::string_view> Regex::captured_parts_of(std::string_view text) const {
  std::vector<std::string_view> captures;
  re2::StringPiece rest(text.data(), text.size());
  for (re2::StringPiece capture; !rest.empty();) {
    const size_t before = rest.size();
    if (!RE2::FindAndConsume(&rest, *compiled_, &capture)) break;
    if (!capture.empty()) captures.emplace_back(capture.data(), capture.size());
    if (rest.size() == before) rest.remove_prefix(1);
  }
  return captures;
}

Names Regex::groups_in(std::string_view text) const {
  std::vector<re2::StringPiece> found(groups() + 1);
  if (!compiled_->Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED, found.data(),
                        static_cast<int>(found.size())))
    return {};
  return {found.begin() + 1, found.end()};
}

size_t Regex::groups() const { return static_cast<size_t>(compiled_->NumberOfCapturingGroups()); }

size_t Regex::replace_in(std::string& text, const std::string& replacement) const {
  return static_cast<size_t>(RE2::GlobalReplace(&text, *compiled_, replacement));
}

void Regex::check_replacement(const std::string& replacement) const {
  std::string error;
  if (!compiled_->CheckRewriteString(replacement, &error))
    throw_error("'", replacement, "' cannot replace it: ", error);
}

}  // namespace anyccl::release
