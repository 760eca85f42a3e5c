#include "release/snapshot/inference.hpp"

#include <set>

#include "release/git/blobs.hpp"
#include "release/support/refusal.hpp"
#include "release/snapshot/stage.hpp"
#include "release/snapshot/starlark.hpp"

namespace anyccl::release::snapshot {
namespace {

using Paths = std::set<std::string>;

Paths files_in(const fs::path& folder) {
  Paths files;
  for (const TreeEntry& entry : fs::is_directory(folder) ? list_tree(folder) : std::vector<TreeEntry>()) {
    if (!entry.is_folder()) files.insert(entry.path);
  }
  return files;
}

// Below `folder`, and without the snapshots.
Paths files_in(const Site& site, const std::string& commit, const std::string& folder) {
  Paths files;
  for (const git::TreeItem& item : git::list_files(site.clone(), commit, folder)) {
    const std::optional<std::string> path = below(folder, item.path);
    const bool is_snapshot = site.root_path && !site.root_path->empty() && below(*site.root_path, item.path);
    if (path && !is_snapshot) files.insert(*path);
  }
  return files;
}

// Of the folders of the repository that the stage could be a copy of, the one that has most of its files.
std::string likeliest_source(const Site& site, const std::string& stage) {
  const std::optional<std::string> own = commit_of_stage(site, stage);
  const std::optional<std::string> commit = own || !site.repository ? own : site.repository->find_commit("HEAD");
  if (!commit) return "";
  const Paths live = files_in(site, *commit, "");
  const Paths frozen = files_in(site.root / stage);
  std::set<std::string_view> folders;
  for (const std::string& path : live) {
    for (auto folder = folder_of(path); !folder.empty() && folders.insert(folder).second;) folder = folder_of(folder);
  }
  std::string best;
  std::pair<size_t, size_t> best_fit;
  for (const std::string_view folder : folders) {
    const std::string destination = destination_for(site.root / stage, folder);
    if (destination.empty()) continue;
    const auto is_there = [&](const std::string& path) {
      const std::optional<std::string> rest = below(destination, path);
      return rest && live.contains(joined(folder, *rest));
    };
    const std::pair fit(static_cast<size_t>(std::ranges::count_if(frozen, is_there)), destination.size());
    if (fit.first > 0 && fit > best_fit) {
      best = folder;
      best_fit = fit;
    }
  }
  return best;
}

void infer_layout(const Site& site, const LayoutFlags& flags, const std::string& stage, Settings& settings) {
  const fs::path folder = site.root / stage;
  settings.source = !flags.source.empty() ? source_named(site, flags.source, "")
                                          : std::string(folder_of(site.root_path.value_or("")));
  if (flags.source.empty() && destination_for(folder, settings.source).empty())
    settings.source = likeliest_source(site, stage);
  if (flags.source.empty() && settings.source.empty())
    refuse("cannot tell what ", site.shown(stage), " is a copy of; give --source");
  settings.destination = !flags.destination.empty() ? checked_destination(flags.destination)
                         : flags.whole_path         ? settings.source
                                                    : destination_for(folder, settings.source);
  if (settings.destination.empty())
    refuse("cannot tell where ", site.shown(stage), " has ", settings.source, "; give --destination");
}

bool has_name(const Paths& files, const std::string& glob) {
  const Glob pattern(glob);
  return std::ranges::any_of(files, [&](const std::string& path) { return pattern.matches(path); });
}

// What create_snapshot.py leaves out at any depth; and whatever is missing as a whole at the top, as it lists what it
// takes there.
void infer_excludes(const Site& site, const Names& stages, Settings& settings) {
  Paths frozen;
  Paths live;
  Paths tops;
  for (const std::string& stage : stages) {
    frozen.merge(files_in(site.root / stage / settings.destination));
    const std::optional<std::string> commit = commit_of_stage(site, stage);
    if (!commit) continue;
    for (const std::string& path : files_in(site, *commit, settings.source)) {
      live.insert(path);
      tops.insert(path.substr(0, path.find('/')));
    }
  }
  if (live.empty() && site.repository && site.repository->find_commit("HEAD"))
    live = files_in(site, "HEAD", settings.source);
  for (const char* name : {"test", "tests", "__pycache__", "buck-out", ".buckd"}) {
    if (has_name(live, name) && !has_name(frozen, name)) settings.exclude.emplace_back(name);
  }
  for (const std::string& path : frozen) tops.erase(path.substr(0, path.find('/')));
  static const Pattern wildcard(R"([*?\[\\])");
  for (std::string top : tops) {
    if (any_matches(settings.exclude, top)) continue;
    wildcard.replace_in(top, R"(\\\0)");
    settings.exclude.emplace_back("/" + top);
  }
}

// If the build files have labels that lead to the stage.
void infer_label_rule(const Site& site, const std::string& stage, Settings& settings) {
  static const Pattern label(R"(^["']@*([\w.-]*)//([^:"']*))");
  const std::string place = joined(joined(site.root_path.value_or(""), stage), settings.destination);
  Paths packages;
  LabelRule rule{std::nullopt, {}, {}, Names()};
  for (const std::string& path : files_in(site.root / stage / settings.destination)) {
    const fs::path file = site.root / stage / settings.destination / path;
    if (!is_starlark_file(path) || !fs::is_regular_file(file)) continue;
    const std::string text = read_content(file, Mode::file);
    const std::vector<Token> tokens = tokens_of(text);
    std::string list;
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (is_assigned(tokens, i)) list = tokens[i].text;
      if (tokens[i].kind != Token::Kind::string) continue;
      if (tokens[i].text.size() > 4 && is_include_flag_of(stage, tokens[i].text) && !list.empty())
        add_new(*rule.include_in, {list});
      const Names parts = label.groups_in(tokens[i].text);
      if (!parts.empty()) packages.insert(parts[1]);
      const size_t end =
          parts.empty() ? std::string::npos : ("/" + parts[1]).find("/" + joined(stage, settings.destination));
      if (end == std::string::npos) continue;
      const std::string package = parts[1].substr(0, end) + joined(stage, settings.destination);
      if (!("/" + place).ends_with("/" + package)) continue;
      rule.cell_root = normal_path(place.substr(0, place.size() - package.size()));
      if (!parts[0].empty()) add_new(rule.cells, {parts[0]});
    }
  }
  // Those that were left at HEAD since the stage lacks them.
  for (const std::string& package : packages) {
    const std::string path = joined(rule.cell_root.value_or(""), package);
    const std::optional<std::string> rest = below(settings.source, path);
    if (rest && !below(site.root_path.value_or(""), path) && !fs::exists(site.top / place / *rest))
      rule.keep.push_back("//" + package);
  }
  if (rule.cell_root || !rule.include_in->empty()) settings.rules.push_back({site.shown(kSettingsFile), {}, rule});
}

}  // namespace

std::string destination_for(const fs::path& stage, std::string_view source) {
  for (; !source.empty(); source.remove_prefix(std::min(source.find('/'), source.size() - 1) + 1)) {
    if (fs::is_directory(stage / source)) return std::string(source);
  }
  return "";
}

bool are_edits_of_script(const Names& before, const Names& after) {
  static const Pattern own(
      R"(COMMON_PRE_COMPILER_FLAGS|-Wno-deprecated-this-capture|-Wno-unused-exception-parameter|minimum_os_version|^.:.*-dev.$)");
  static const Pattern incidental(R"(^(\W|load|alias|name|actual|visibility|.PUBLIC.|preprocessor_flags)$|\.bzl.$)");
  static const Pattern selector(R"(/last-stable|manifold|target_sdk_version)");
  const std::multiset<std::string> old_tokens(before.begin(), before.end());
  const std::multiset<std::string> new_tokens(after.begin(), after.end());
  Names added;
  Names removed;
  std::ranges::set_difference(new_tokens, old_tokens, std::back_inserter(added));
  std::ranges::set_difference(old_tokens, new_tokens, std::back_inserter(removed));
  const auto any_is = [](const Names& tokens, const Pattern& kind) {
    return std::ranges::any_of(tokens, [&](const std::string& token) { return kind.is_found_in(token); });
  };
  return (any_is(added, own) || any_is(removed, selector)) && std::ranges::all_of(added, [&](const std::string& token) {
           return own.is_found_in(token) || incidental.is_found_in(token);
         });
}

std::optional<std::string> commit_of_stage(const Site& site, const std::string& stage) {
  const std::string commit = read_metadata(site.root / stage).commit;
  return site.repository && commit != kUnknown ? site.repository->find_commit(commit) : std::nullopt;
}

bool is_include_flag_of(const std::string& stage, std::string_view string) {
  if (string.size() < 4 || (string[0] != '"' && string[0] != '\'')) return false;
  string = string.substr(1, string.size() - 2);
  return string == "-I" || (string.ends_with("/" + stage) && string.find("//") == std::string_view::npos);
}

Settings infer_settings(const Site& site, const LayoutFlags& flags, const Names& stages) {
  Settings settings;
  infer_layout(site, flags, stages[0], settings);
  infer_excludes(site, stages, settings);
  infer_label_rule(site, stages[0], settings);
  return settings;
}

}  // namespace anyccl::release::snapshot
