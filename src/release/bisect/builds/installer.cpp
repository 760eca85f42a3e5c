#include "release/bisect/builds/installer.hpp"

#include "release/bisect/builds/overlay.hpp"
#include "release/bisect/builds/source_folder.hpp"
#include "release/bisect/settings/programs.hpp"
#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/support/parallel.hpp"
#include "release/support/percent.hpp"
#include "release/store/actions_store.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using base::concat;

constexpr size_t kConnections = 8;

std::string as_file_name(const std::string& text) { return percent_encode(text).substr(0, 60); }

// A folder that holds a whole build is tested where it lies.
bool is_ready(const Recipe& recipe) {
  const Parts& parts = recipe.own.parts;
  return parts.size() == 1 && parts[0].kind == Part::Kind::folder && !parts[0].artifact && recipe.base.empty() &&
         !recipe.is_rebuilt;
}

std::vector<TreeEntry> files_below(const fs::path& prefix) {
  std::vector<TreeEntry> entries = list_tree(prefix);
  std::erase_if(entries, std::mem_fn(&TreeEntry::is_folder));
  return entries;
}

// A binary that the command names may be one that it makes.
std::string fingerprint(const std::string& command) {
  std::string text = command;
  for (const auto& [path, hash] : programs_named_in({command})) {
    if (!is_binary(path)) text += '\0' + hash;
  }
  return sha256_of(text);
}

}  // namespace

Installer::Installer(const BuildSettings& settings, const Range& range, const Scope& scope, Workshop workshop,
                     Reporter& reporter)
    : settings_(settings),
      range_(range),
      scope_(scope),
      workshop_(std::move(workshop)),
      reporter_(reporter),
      trees_(reporter),
      layers_(scope, trees_) {
  repository_ = !range.github.empty()      ? base::replace_all(range.github, "/", "-")
                : range.repository.empty() ? "versions"
                                           : concat("clone-", sha256_of(range.repository).substr(0, 12));
  Names choices = {
      settings.store,  settings.actions_artifacts, settings.build, settings.rebuild, range.base, range.workflow,
      scope.describe()};
  // With no checkout, the commands build whatever the working folder has.
  if (has_commands() && !has_clone()) choices.push_back(fs::current_path());
  variant_ = concat(as_file_name(concat(settings.platform, "-", base::join(scope.families(), "-"))),
                    scope.families().empty() ? "" : "-", sha256_of(base::join(choices, "\n")).substr(0, 8));
}

std::string Installer::name_of(const Commit& commit) const {
  return concat("builds/", repository_, "/", commit.id, "/", variant_);
}

void Installer::forget_what_was_built() const {
  if (!has_commands()) return;
  for (const Commit& commit : range_.commits) trees_.forget(name_of(commit));
}

bool Installer::fetch(const Recipe& recipe) {
  if (is_ready(recipe)) return false;
  const auto obtain_all = [&](const Parts& parts) {
    std::atomic<bool> is_new = false;
    for_each_on_threads(parts.size(), kConnections, [&](size_t i) {
      reporter_.check_in();
      if (layers_.obtain(parts[i]).is_new) is_new = true;
    });
    return is_new.load();
  };
  bool is_new = false;
  try {
    is_new = obtain_all(recipe.own.parts);
  } catch (const store::Expired& error) {
    no_build(error.what());
  } catch (const store::Unreachable& error) {
    throw Missing(Gap::Kind::not_fetched, error.what());
  } catch (const Refusal& error) {
    throw Missing(Gap::Kind::not_fetched, error.what());
  }
  try {
    obtain_all(recipe.base);
    obtain_all(recipe.stale);
  } catch (const store::Unreachable& error) {
    throw store::Unreachable(concat("could not fetch the base: ", error.what()));
  }
  return is_new;
}

std::string Installer::key_of(const Recipe& recipe) {
  Digest key;
  for (const Parts* parts : {&recipe.base, &recipe.stale, &recipe.own.parts}) {
    for (const Part& part : *parts) key.add(layers_.key_of(part));
    key.add("\n");
  }
  if (recipe.is_built_here) key.add(fingerprint(settings_.build));
  if (recipe.is_rebuilt) key.add(fingerprint(settings_.rebuild) + base::join(recipe.downstream, " "));
  return key.hex();
}

void Installer::lay_out(const Recipe& recipe, const fs::path& prefix, bool will_be_changed) {
  Overlay overlay;
  // A tree of loose files has more layers than a process may hold locks.
  const auto add = [&](const Parts& parts) {
    for (const Part& part : parts) {
      const Tree layer = layers_.obtain(part);
      overlay.add(layer.root, layer.entries);
    }
  };
  add(recipe.base);
  for (const Part& part : recipe.stale) overlay.remove(layers_.obtain(part).entries);
  add(recipe.own.parts);
  overlay.lay(prefix, will_be_changed ? Overlay::Way::copy : Overlay::Way::link);
}

void Installer::run_commands(const Commit& commit, const Recipe& recipe, const fs::path& prefix) {
  std::optional<SourceFolder> source;
  if (has_clone())
    source.emplace(git::Repository(range_.repository), commit.id, bisect_folder() / "sources" / repository_, reporter_);
  const auto run = [&](const std::string& command, const char* flag) {
    Variables variables = Environment(commit.id, prefix, scope_.families()).variables();
    variables["ANYCCL_BISECT_REPLACED"] = base::join(recipe.replaced, " ");
    variables["ANYCCL_BISECT_DOWNSTREAM"] = base::join(recipe.downstream, " ");
    if (source) variables["PWD"] = variables["ANYCCL_BISECT_SOURCE"] = source->path();
    make_folder(workshop_.logs);
    const std::string log = workshop_.logs / concat(flag, "-", git::short_id(commit.id), ".log");
    reporter_.note(concat(git::short_id(commit.id), ": running --", flag, "; its log is ", log));
    const Ending ending = run_logged(
        {{"/bin/sh", "-c", command}, variables, log, source ? source->path() : "", 0, workshop_.echo, workshop_.lock});
    if (!ending.is_success())
      throw Missing(Gap::Kind::not_built, concat("--", flag, " ", ending.describe(), ": ", end_of_log(log)));
  };
  const std::vector<TreeEntry> before = files_below(prefix);
  if (recipe.is_built_here) run(settings_.build, "build");
  if (recipe.is_rebuilt) run(settings_.rebuild, "rebuild");
  // The test would then find what the system or the base has.
  if (recipe.is_built_here && files_below(prefix) == before) {
    throw Missing(Gap::Kind::not_built, concat("--build left $ANYCCL_BISECT_PREFIX ",
                                               before.empty() ? "empty" : "as it was", "; it must install there"));
  }
}

Installation Installer::install(const Commit& commit, const Recipe& recipe) {
  Installation result{{}, fetch(recipe)};
  if (is_ready(recipe)) {
    result.tree.root = (fs::path(recipe.own.parts[0].file.name) / "").parent_path();
  } else {
    const bool runs_commands = recipe.is_built_here || recipe.is_rebuilt;
    result.tree = trees_.obtain(name_of(commit), key_of(recipe), [&](const fs::path& prefix) {
      lay_out(recipe, prefix, runs_commands);
      if (runs_commands) run_commands(commit, recipe, prefix);
      return runs_commands;
    });
    if (result.tree.is_new) trees_.trim();
  }
  result.environment = Environment(commit.id, result.tree.root, scope_.families());
  return result;
}

}  // namespace anyccl::release::bisect
