#include "release/snapshot/checkout.hpp"

#include "release/process/capture.hpp"
#include "release/support/parallel.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::snapshot {
namespace {

std::string folder_in(const git::Repository& checkout, const Layout& layout, const std::string& stage) {
  return path_from(checkout.top(), layout.root / stage).value_or(stage);
}

// Returns the id of the content as git would store it, with plain line feeds and an unexpanded $Id$.
std::string id_as_stored(std::string content) {
  static const Regex expanded_id(R"(\$Id:[^$\n]*\$)");
  content = base::replace_all(std::move(content), "\r\n", "\n");
  expanded_id.replace_in(content, "$Id$");
  return id_of(content);
}

// Returns those of `paths` in which git may convert line ends or $Id$.
std::set<std::string> converted_by_git(const Layout& layout, const SnapshotStage& stage, const Names& paths) {
  const std::optional<git::Repository> checkout = layout.checkout();
  if (!checkout) return {};
  const std::string folder = joined(folder_in(*checkout, layout, stage.name), stage.record.destination);
  std::string input;
  for (const std::string& path : paths) input += joined(folder, path) + '\0';
  const Names fields = base::split(checkout->run({"check-attr", "-z", "--stdin", "text", "ident"}, input), '\0');
  std::set<std::string> converted;
  for (size_t i = 0; i + 2 < fields.size(); i += 3) {
    if (fields[i + 1] == "text" ? fields[i + 2] != "unset" : fields[i + 2] == "set")
      converted.insert(below(folder, fields[i]).value_or(""));
  }
  return converted;
}

}  // namespace

std::set<std::string> ignored_files(const Layout& layout, const std::string& stage) {
  const std::optional<git::Repository> checkout = layout.checkout();
  if (!checkout) return {};
  const std::string folder = folder_in(*checkout, layout, stage);
  const std::string listed =
      checkout->run({"ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", folder});
  std::set<std::string> files;
  for (const std::string& path : base::split(listed, '\0')) {
    if (const std::optional<std::string> rest = below(folder, path)) files.insert(*rest);
  }
  if (files.contains(kRecordFile)) {
    base::Command check = checkout->command({"check-ignore", "--quiet", "--no-index", "./" + folder});
    check.environment["GIT_LITERAL_PATHSPECS"] = std::nullopt;
    if (capture(check).wait_status == 0) files.clear();
  }
  return files;
}

size_t intend_to_add_ignored_files(const Layout& layout, const std::string& stage) {
  const std::set<std::string> ignored = ignored_files(layout, stage);
  const std::optional<git::Repository> checkout = ignored.empty() ? std::nullopt : layout.checkout();
  if (!checkout) return 0;
  const std::string folder = folder_in(*checkout, layout, stage);
  const StageRecord record = read_record(layout, stage);
  std::string input;
  size_t count = 0;
  for (const std::string& file : ignored) {
    const std::string path = below(record.destination, file).value_or("");
    if (!record.knows(path) && !has(kOwnFiles, file)) continue;
    input += joined(folder, file) + '\0';
    ++count;
  }
  if (count > 0)
    checkout->run({"add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"}, input);
  return count;
}

Names encoding_rule_files(const SnapshotStage& stage) {
  Names paths;
  for (const auto& [path, version] : stage.files) {
    if (last_part(path) != kAttributesFile || version.mode == FileMode::link) continue;
    static const Regex rule = Regex::by_lines(R"(^[ \t]*[^#\s].*[ \t]working-tree-encoding=\S)");
    if (rule.is_found_in(read_if_text(stage.file(path), version.mode).value_or(""))) paths.push_back(path);
  }
  return paths;
}

void record_conversions(SnapshotStage& stage) {
  Names folders;
  for (const auto& [path, version] : stage.files) {
    if (last_part(path) == kAttributesFile) folders.emplace_back(folder_of(path));
  }
  Names paths;
  for (const auto& [path, version] : stage.files) {
    const auto lies_in = [&path = path](const std::string& folder) { return below(folder, path).has_value(); };
    if (version.mode != FileMode::link && std::ranges::any_of(folders, lies_in)) paths.push_back(path);
  }
  Names stored(paths.size());
  for_each_in_parallel(paths.size(), [&](size_t i) {
    const std::string text = read_if_text(stage.file(paths[i]), FileMode::file).value_or("");
    if (text.find('\r') != std::string::npos || text.find("$Id:") != std::string::npos) stored[i] = id_as_stored(text);
  });
  stage.record.stored_as.clear();
  for (size_t i = 0; i < paths.size(); ++i) {
    const std::string& id = stage.files.at(paths[i]).id;
    if (!stored[i].empty() && stored[i] != id) stage.record.stored_as[id] = stored[i];
  }
}

void ignore_conversions(const Layout& layout, SnapshotStage& stage) {
  const StageRecord& record = stage.record;
  FileListing likely;
  for (const Patch& patch : stage.patches()) {
    if (!patch.after || patch.after->mode == FileMode::link || patch.is_accepted) continue;
    std::vector<std::optional<FileVersion>> known = {patch.before};
    for (const PatchedFiles* changes : {&record.accepted, &record.carried}) {
      if (changes->contains(patch.path)) known.push_back(changes->at(patch.path));
    }
    std::erase(known, std::nullopt);
    const std::optional<std::string> text =
        known.empty() ? std::nullopt : read_if_text(stage.file(patch.path), FileMode::file);
    if (!text) continue;
    const std::string stored = id_as_stored(*text);
    for (const std::optional<FileVersion>& version : known) {
      const std::string id = version.value_or(FileVersion()).id;
      if (stored == (record.stored_as.contains(id) ? record.stored_as.at(id) : id))
        likely[patch.path] = {patch.after->mode, id};
    }
  }
  if (likely.empty()) return;
  for (const std::string& path : converted_by_git(layout, stage, paths_of(likely))) stage.files[path] = likely.at(path);
}

}  // namespace anyccl::release::snapshot
