#include "release/snapshot/globs.hpp"

#include <fmt/core.h>

#include "release/snapshot/paths.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::snapshot {
namespace {

bool is_anchored(std::string_view glob) { return glob.substr(0, glob.size() - 1).find('/') != std::string_view::npos; }

std::string_view without_anchor(std::string_view glob) {
  return glob.substr(glob.starts_with("./") ? 2 : glob.starts_with('/') ? 1 : 0);
}

std::string expression_of_glob(const std::string& whole) {
  const std::string_view glob = without_anchor(whole);
  if (glob.empty()) throw_error("'", whole, "' names no file");
  if (whole.starts_with('!')) throw_error("'", whole, "': a pattern cannot be negated");
  const auto literal = [](char c) { return fmt::format("\\x{:02x}", static_cast<unsigned char>(c)); };
  std::string expression = is_anchored(whole) ? "^" : "(?:^|/)";
  for (size_t i = 0; i < glob.size(); ++i) {
    const std::string_view rest = glob.substr(i);
    const bool starts_name = i == 0 || glob[i - 1] == '/';
    if (starts_name && rest.starts_with("**/")) {
      expression += "(?:.*/)?";
      i += 2;
    } else if (const size_t end = rest[0] == '[' ? rest.find(']', 2) : rest.npos; end != rest.npos) {
      expression += '[';
      for (size_t k = 1; k < end; ++k)
        expression += k == 1 && (rest[k] == '!' || rest[k] == '^') ? "^/" : rest[k] == '-' ? "-" : literal(rest[k]);
      expression += ']';
      i += end;
    } else if (rest[0] == '\\' && rest.size() > 1) {
      expression += literal(glob[++i]);
    } else {
      expression += rest[0] == '*' ? "[^/]*" : rest[0] == '?' ? "[^/]" : literal(rest[0]);
    }
  }
  return glob.ends_with('/') ? expression : expression + "(?:/|$)";
}

}  // namespace

Glob::Glob(std::string text) : text_(std::move(text)), pattern_(expression_of_glob(text_)) {}

bool Glob::may_match_below(const std::string& folder) const {
  if (!is_anchored(text_) || matches(folder + "/")) return true;
  const std::string_view glob = without_anchor(text_);
  const std::string_view fixed = glob.substr(0, glob.find_first_of("*?[\\"));
  return fixed.starts_with(folder + "/") || (fixed.size() < glob.size() && folder.starts_with(fixed));
}

bool any_matches(const Globs& globs, std::string_view path) {
  return std::ranges::any_of(globs, [&](const Glob& glob) { return glob.matches(path); });
}

bool FileSelection::takes(const std::string& file) const {
  if (snapshots_root && below(*snapshots_root, file)) return false;
  return !any_matches(exclude, file) && (include.empty() || any_matches(include, file));
}

bool FileSelection::may_take_below(const std::string& folder) const {
  if ((snapshots_root && below(*snapshots_root, folder)) || any_matches(exclude, folder + "/")) return false;
  return include.empty() ||
         std::ranges::any_of(include, [&](const Glob& glob) { return glob.may_match_below(folder); });
}

}  // namespace anyccl::release::snapshot
