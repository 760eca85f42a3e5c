#include "release/snapshot/setup.hpp"

#include "release/support/refusal.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {
namespace {

std::string default_destination(const Site& site, const std::string& source) {
  return checked_destination(source.empty() ? site.top.filename().string() : std::string(last_part(source)));
}

std::optional<Settings> stored_settings(const Site& site) {
  std::optional<Settings> settings = Settings::read(site.shown(kSettingsFile));
  if (settings && settings->destination.empty()) settings->destination = default_destination(site, settings->source);
  return settings;
}

std::string guess_source(const Site& site, const fs::path& folder) {
  std::string around = site.root_path ? std::string(folder_of(*site.root_path)) : "";
  // A whole checkout has the source at its usual place.
  if (!around.empty() && (folder.empty() || fs::is_directory(folder / around))) return around;
  if (!folder.empty()) return path_from(site.top, folder).value_or(folder.filename());
  refuse("say with --source which folder to freeze; ", site.shown(kSettingsFile), " then remembers it");
}

}  // namespace

std::string source_named(const Site& site, const std::string& given, const std::string& commit) {
  std::optional<std::string> first;
  for (const fs::path& start : {site.repo_root, fs::current_path(), site.top}) {
    // The checkout may have a link where the commit has a folder.
    std::optional<std::string> path =
        fs::path(given).is_absolute() ? path_from(site.top, given)
                                      : normal_path((start / given).lexically_normal().lexically_relative(site.top));
    if (!path) continue;
    const bool exists = commit.empty() ? fs::exists(site.top / *path)
                                       : site.clone().ask({"cat-file", "-e", commit + ":" + *path}).has_value();
    if (exists) return *path;
    if (!first) first = path;
  }
  if (!first) refuse("the source ", given, " lies outside the repository ", site.top.string());
  return *first;
}

fs::path source_in(const Site& site, const Settings& settings, const fs::path& folder) {
  const bool is_named_so = folder != site.top && folder.filename() == last_part(settings.source);
  const bool is_checkout =
      fs::is_directory(folder / settings.source) && (!is_named_so || settings.source.find('/') != std::string::npos);
  return is_checkout ? folder / settings.source : folder;
}

Settings settings_of_stages(const Site& site) {
  if (std::optional<Settings> stored = stored_settings(site)) return *std::move(stored);
  Settings settings;
  for (const std::string& name : kStages) {
    if (!is_adopted(site, name)) continue;
    const Record record = read_record(site, name);
    settings.source = record.source;
    settings.destination = record.destination;
    break;
  }
  return settings;
}

Settings settings_in_force(const Site& site, const LayoutFlags& flags, const std::string& commit,
                           const fs::path& folder) {
  const bool is_stored = fs::exists(site.root / kSettingsFile);
  const Settings before = settings_of_stages(site);
  Settings settings = before;
  if (!flags.source.empty()) {
    settings.source = source_named(site, flags.source, commit);
  } else if (before.destination.empty()) {
    settings.source = guess_source(site, folder);
  }
  if (!flags.destination.empty()) settings.destination = checked_destination(flags.destination);
  if (flags.whole_path && !settings.source.empty()) settings.destination = checked_destination(settings.source);
  if (settings.destination.empty()) settings.destination = default_destination(site, settings.source);
  for (const auto& [key, member] :
       {std::pair("source", &Settings::source), std::pair("destination", &Settings::destination)}) {
    if (is_stored && settings.*member != before.*member)
      refuse(site.shown(kSettingsFile), " has the ", key, " '", before.*member, "', not '", settings.*member,
             "'; change it there");
  }
  if (site.root_path && below(*site.root_path, settings.source) &&
      (!site.root_path->empty() || settings.source.empty()))
    refuse("the source ", settings.source, " lies in the snapshots root");
  return settings;
}

}  // namespace anyccl::release::snapshot
