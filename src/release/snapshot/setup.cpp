#include "release/snapshot/setup.hpp"

#include "release/snapshot/stage.hpp"
#include "release/support/error.hpp"

namespace anyccl::release::snapshot {
namespace {

std::string default_destination(const Layout& layout, const std::string& source) {
  return checked_destination(source.empty() ? layout.top.filename().string() : std::string(last_part(source)));
}

std::optional<SnapshotSettings> stored_settings(const Layout& layout) {
  std::optional<SnapshotSettings> settings = SnapshotSettings::read(layout.shown(kSettingsFile));
  if (settings && settings->destination.empty()) settings->destination = default_destination(layout, settings->source);
  return settings;
}

std::string guess_source(const Layout& layout, const fs::path& folder) {
  std::string around = layout.root_path ? std::string(folder_of(*layout.root_path)) : "";
  // The source is the folder around the snapshots, unless --from-dir names a folder that lacks that path.
  if (!around.empty() && (folder.empty() || fs::is_directory(folder / around))) return around;
  if (!folder.empty()) return path_from(layout.top, folder).value_or(folder.filename());
  throw_error("say with --source which folder to freeze; ", layout.shown(kSettingsFile), " then remembers it");
}

}  // namespace

std::string source_named(const Layout& layout, const std::string& given, const std::string& commit) {
  std::optional<std::string> first;
  for (const fs::path& start : {layout.repo_root, fs::current_path(), layout.top}) {
    // A relative path is not resolved on the disk, because the checkout may have a link where the commit has a folder.
    std::optional<std::string> path =
        fs::path(given).is_absolute() ? path_from(layout.top, given)
                                      : normal_path((start / given).lexically_normal().lexically_relative(layout.top));
    if (!path) continue;
    const bool exists = commit.empty() ? fs::exists(layout.top / *path)
                                       : layout.clone().ask({"cat-file", "-e", commit + ":" + *path}).has_value();
    if (exists) return *path;
    if (!first) first = path;
  }
  if (!first) throw_error("the source ", given, " lies outside the repository ", layout.top.string());
  return *first;
}

fs::path source_in(const Layout& layout, const SnapshotSettings& settings, const fs::path& folder) {
  const bool is_named_so = folder != layout.top && folder.filename() == last_part(settings.source);
  const bool is_checkout =
      fs::is_directory(folder / settings.source) && (!is_named_so || settings.source.find('/') != std::string::npos);
  return is_checkout ? folder / settings.source : folder;
}

SnapshotSettings settings_of_stages(const Layout& layout) {
  if (std::optional<SnapshotSettings> stored = stored_settings(layout)) return *std::move(stored);
  SnapshotSettings settings;
  for (const std::string& name : kStages) {
    if (!is_adopted(layout, name)) continue;
    const StageRecord record = read_record(layout, name);
    settings.source = record.source;
    settings.destination = record.destination;
    break;
  }
  return settings;
}

SnapshotSettings settings_in_force(const Layout& layout, const PathFlags& flags, const std::string& commit,
                                   const fs::path& folder) {
  const bool is_stored = fs::exists(layout.root / kSettingsFile);
  const SnapshotSettings before = settings_of_stages(layout);
  SnapshotSettings settings = before;
  if (!flags.source.empty()) {
    settings.source = source_named(layout, flags.source, commit);
  } else if (before.destination.empty()) {
    settings.source = guess_source(layout, folder);
  }
  if (!flags.destination.empty()) settings.destination = checked_destination(flags.destination);
  if (flags.whole_path && !settings.source.empty()) settings.destination = checked_destination(settings.source);
  if (settings.destination.empty()) settings.destination = default_destination(layout, settings.source);
  for (const auto& [key, member] :
       {std::pair("source", &SnapshotSettings::source), std::pair("destination", &SnapshotSettings::destination)}) {
    if (is_stored && settings.*member != before.*member)
      throw_error(layout.shown(kSettingsFile), " has the ", key, " '", before.*member, "', not '", settings.*member,
                  "'; change it there");
  }
  if (layout.root_path && below(*layout.root_path, settings.source) &&
      (!layout.root_path->empty() || settings.source.empty()))
    throw_error("the source ", settings.source, " lies in the snapshots root");
  return settings;
}

}  // namespace anyccl::release::snapshot
