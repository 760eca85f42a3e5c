#include "release/snapshot/mentions.hpp"

namespace anyccl::release::snapshot {

bool is_path_character(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || byte >= 0x80 || std::string_view("/._-+").find(c) != std::string_view::npos;
}

std::string surroundings_of(std::string_view text, size_t start, size_t end) {
  constexpr size_t kReach = 24;
  // Each side stops at the next name of a stage, because that may be renamed too.
  std::string_view before = text.substr(0, start);
  before.remove_prefix(before.rfind('\n') + 1);
  if (const size_t other = before.rfind(kStable); other != std::string_view::npos)
    before.remove_prefix(other + kStable.size());
  std::string_view after = text.substr(end);
  after = after.substr(0, after.find_first_of("\r\n"));
  after = after.substr(0, std::min({after.find(kStable), after.find(kLastStable), kReach}));
  return id_of(std::string(before.substr(before.size() - std::min(before.size(), kReach))).append("\n").append(after))
      .substr(0, 16);
}

StageRenamer::StageRenamer(const Layout& layout, const StageRecord& record, std::string from, std::string to)
    : record_(record),
      from_(std::move(from)),
      to_(std::move(to)),
      top_name_(layout.top.filename()),
      root_parts_(base::split(layout.root_path.value_or(layout.root), '/')) {
  std::erase(root_parts_, "");
}

// Returns whether `lead` may end at the top of the repository. A URL, or a relative path into another project, does
// not.
bool StageRenamer::may_lead_to_top(std::string_view lead) const {
  size_t start = lead.size();
  while (start > 0 && is_path_character(lead[start - 1])) --start;
  const std::string_view word = lead.substr(start);
  if (word.starts_with("//")) return false;
  const bool follows_variable = start > 0 && lead[start - 1] == '$';
  return follows_variable || last_part(word) == top_name_ || word.starts_with('/') || word.starts_with("-I/") ||
         word.starts_with("-L/");
}

// Returns whether the path before a stage's name leads to the snapshots root. `lead` is the text up to the slash before
// that name, and `next` is the character after the name.
bool StageRenamer::leads_to_root(std::string_view lead, char next, const std::string& path) const {
  if (lead.ends_with("..")) {
    size_t start = lead.size();
    while (start > 0 && (lead[start - 1] == '.' || lead[start - 1] == '/')) --start;
    const std::string_view up = lead.substr(lead[start] == '/' ? start + 1 : start);
    return normal_path(fs::path(from_) / record_.destination / folder_of(path) / up) == "";
  }
  size_t matched = 0;
  for (auto part = root_parts_.rbegin(); part != root_parts_.rend() && lead.ends_with(*part); ++part) {
    lead.remove_suffix(part->size());
    for (const std::string_view flag : {"-I", "-L", "-isystem", "-iquote"}) {
      if (lead.ends_with(flag)) lead = {};
    }
    ++matched;
    // A bare "snapshots/stable" is left alone, because code may use it to test at run time which stage it is in.
    if (lead.empty() || !is_path_character(lead.back()))
      return matched > 1 || matched == root_parts_.size() || next == '/' || next == ':';
    if (lead.back() != '/') return false;
    lead.remove_suffix(1);
  }
  if (root_parts_.empty()) return lead.ends_with('/');
  // What precedes the matched part must be the start of a label, a variable, or "..". Anything else names another
  // project's snapshots.
  const bool starts_here = lead.empty() || !is_path_character(lead.back()) || lead.back() == '/' || lead.back() == '.';
  return matched > 0 && (starts_here || (matched == root_parts_.size() && may_lead_to_top(lead)));
}

bool StageRenamer::rename_in(const std::string& path, std::string& text) const {
  const auto written = record_.named.find(path);
  std::string result;
  size_t done = 0;
  for (size_t at = text.find(from_); at != std::string::npos; at = text.find(from_, at + 1)) {
    const size_t end = at + from_.size();
    // A full stop after the name may just end a sentence.
    const char next = text[end] == '.' && !is_path_character(text[end + 1]) ? ' ' : text[end];
    const bool is_whole_name = at > 0 && text[at - 1] == '/' && (next == '/' || !is_path_character(next));
    const std::string_view lead = std::string_view(text).substr(0, at);
    if ((is_whole_name && leads_to_root(lead.substr(0, at - 1), next, path)) ||
        (written != record_.named.end() && !lead.ends_with("last-") &&
         has(written->second, surroundings_of(text, at, end)))) {
      result.append(text, done, at - done).append(to_);
      done = end;
    }
  }
  if (done == 0) return false;
  text = result.append(text, done);
  return true;
}

}  // namespace anyccl::release::snapshot
