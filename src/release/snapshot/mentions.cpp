#include "release/snapshot/mentions.hpp"

namespace anyccl::release::snapshot {

bool is_path_character(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || byte >= 0x80 || std::string_view("/._-+").find(c) != std::string_view::npos;
}

StageRenamer::StageRenamer(const Site& site, const Settings& settings, std::string from, std::string to)
    : from_(std::move(from)), to_(std::move(to)), root_parts_(base::split(site.root_path.value_or(site.root), '/')) {
  std::erase(root_parts_, "");
  for (const Rule& rule : settings.rules) {
    if (const TextRule* const text_rule = std::get_if<TextRule>(&rule.edit)) {
      for (const auto& [before, after] : stage_surroundings(*text_rule))
        surroundings_.push_back({&rule.files, before, after});
    }
  }
}

// `lead` is the text up to the slash before the stage's name, and `next` follows that name.
bool StageRenamer::leads_to_root(std::string_view lead, char next, const std::string& file) const {
  if (lead.ends_with("..")) {
    size_t start = lead.size();
    while (start > 0 && (lead[start - 1] == '.' || lead[start - 1] == '/')) --start;
    const std::string_view up = lead.substr(lead[start] == '/' ? start + 1 : start);
    return normal_path(fs::path(file).parent_path() / up) == "";
  }
  size_t matched = 0;
  for (auto part = root_parts_.rbegin(); part != root_parts_.rend() && lead.ends_with(*part); ++part) {
    lead.remove_suffix(part->size());
    for (const std::string_view flag : {"-I", "-L", "-isystem", "-iquote"}) {
      if (lead.ends_with(flag)) lead = {};
    }
    ++matched;
    // A bare "snapshots/stable" may be a test for the stage at run time.
    if (lead.empty() || !is_path_character(lead.back()))
      return matched > 1 || matched == root_parts_.size() || next == '/' || next == ':';
    if (lead.back() != '/') return false;
    lead.remove_suffix(1);
  }
  if (root_parts_.empty()) return lead.ends_with('/');
  // What is left is a label's start, a variable, or a way up; anything else names some other project's snapshots.
  const bool starts_here = lead.empty() || !is_path_character(lead.back()) || lead.back() == '/' || lead.back() == '.';
  return matched == root_parts_.size() || (matched > 0 && starts_here);
}

bool StageRenamer::was_written_by_rule(std::string_view text, size_t at, const std::string& path) const {
  const std::string_view before = text.substr(0, at);
  return !before.ends_with("last-") && std::ranges::any_of(surroundings_, [&](const Surrounding& each) {
    return before.ends_with(each.before) && text.substr(at + from_.size()).starts_with(each.after) &&
           (each.files->empty() || any_matches(*each.files, path));
  });
}

bool StageRenamer::rename_in(const std::string& destination, const std::string& path, std::string& text) const {
  std::string result;
  size_t done = 0;
  for (size_t at = text.find(from_); at != std::string::npos; at = text.find(from_, at + 1)) {
    const size_t end = at + from_.size();
    // A full stop may end a sentence.
    const char next = text[end] == '.' && !is_path_character(text[end + 1]) ? ' ' : text[end];
    const bool is_whole_name = at > 0 && text[at - 1] == '/' && (next == '/' || !is_path_character(next));
    if ((is_whole_name &&
         leads_to_root(std::string_view(text).substr(0, at - 1), next, joined(joined(from_, destination), path))) ||
        was_written_by_rule(text, at, path)) {
      result.append(text, done, at - done).append(to_);
      done = end;
    }
  }
  if (done == 0) return false;
  text = result.append(text, done);
  return true;
}

}  // namespace anyccl::release::snapshot
