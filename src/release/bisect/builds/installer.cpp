#include "release/bisect/builds/installer.hpp"

#include "release/bisect/builds/overlay.hpp"
#include "release/bisect/settings/programs.hpp"
#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/store/actions_store.hpp"
#include "release/support/parallel.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using base::concat;

constexpr size_t kConnections = 8;

std::string as_file_name(const std::string& text) { return percent_encode(text).substr(0, 60); }

// A build that is one complete folder needs no installation, and is tested where it is.
bool is_ready(const InstallPlan& install_plan) {
  const BuildParts& parts = install_plan.own.parts;
  return parts.size() == 1 && parts[0].kind == BuildPart::Kind::folder && !parts[0].artifact &&
         install_plan.base.empty() && !install_plan.is_rebuilt;
}

std::vector<TreeEntry> files_below(const fs::path& prefix) {
  std::vector<TreeEntry> entries = list_tree(prefix);
  std::erase_if(entries, std::mem_fn(&TreeEntry::is_folder));
  return entries;
}

// Hashes a command and the scripts that it names. Binaries are left out, because the command may be what builds them.
std::string fingerprint(const std::string& command) {
  std::string text = command;
  for (const auto& [path, hash] : programs_named_in({command})) {
    if (!is_binary(path)) text += '\0' + hash;
  }
  return sha256_of(text);
}

}  // namespace

Installer::Installer(const BuildSettings& settings, const Range& range, const TestScope& scope, CommandContext context,
                     Reporter& reporter)
    : settings_(settings),
      range_(range),
      scope_(scope),
      context_(std::move(context)),
      reporter_(reporter),
      trees_(reporter),
      layers_(scope, trees_) {
  if (settings.tests_in_checkout && !has_clone()) throw_error("--checkout needs a clone of ", range.repository);
  repository_ = !range.github.empty()      ? base::replace_all(range.github, "/", "-")
                : range.repository.empty() ? "versions"
                                           : concat("clone-", sha256_of(range.repository).substr(0, 12));
  Names choices = {
      settings.store,  settings.actions_artifacts, settings.build, settings.rebuild, range.base, range.workflow,
      scope.describe()};
  // Without a clone there is no checkout, and the commands build whatever is in the working folder.
  if (has_commands() && !has_clone()) choices.push_back(fs::current_path());
  variant_ = concat(as_file_name(concat(settings.platform, "-", base::join(scope.families(), "-"))),
                    scope.families().empty() ? "" : "-", sha256_of(base::join(choices, "\n")).substr(0, 8));
}

std::string Installer::name_of(const Commit& commit) const {
  return concat("builds/", repository_, "/", commit.id, "/", variant_);
}

fs::path Installer::place_of_checkout() const { return bisect_folder() / "sources" / repository_; }

SourceFolder Installer::check_out(const Commit& commit) const {
  return {git::Repository(range_.repository), commit.id, place_of_checkout(), reporter_};
}

void Installer::erase_checkout() const {
  if (has_clone()) SourceFolder::erase(place_of_checkout(), reporter_);
}

void Installer::forget_what_was_built() const {
  if (!has_commands()) return;
  for (const Commit& commit : range_.commits) trees_.forget(name_of(commit));
}

bool Installer::fetch(const InstallPlan& install_plan) {
  if (is_ready(install_plan)) return false;
  const auto obtain_all = [&](const BuildParts& parts) {
    std::atomic<bool> is_new = false;
    for_each_on_threads(parts.size(), kConnections, [&](size_t i) {
      reporter_.check_cancelled();
      if (layers_.obtain(parts[i]).is_new) is_new = true;
    });
    return is_new.load();
  };
  bool is_new = false;
  try {
    is_new = obtain_all(install_plan.own.parts);
  } catch (const store::ExpiredError& error) {
    no_build(error.what());
  } catch (const store::UnreachableError& error) {
    throw BuildUnavailable(Gap::Kind::not_fetched, error.what());
  } catch (const ReleaseError& error) {
    throw BuildUnavailable(Gap::Kind::not_fetched, error.what());
  }
  try {
    obtain_all(install_plan.base);
    obtain_all(install_plan.stale);
  } catch (const store::UnreachableError& error) {
    throw store::UnreachableError(concat("could not fetch the base: ", error.what()));
  }
  return is_new;
}

std::string Installer::key_of(const InstallPlan& install_plan) {
  Digest key;
  for (const BuildParts* parts : {&install_plan.base, &install_plan.stale, &install_plan.own.parts}) {
    for (const BuildPart& part : *parts) key.add(layers_.key_of(part));
    key.add("\n");
  }
  if (install_plan.is_built_here) key.add(fingerprint(settings_.build));
  if (install_plan.is_rebuilt) key.add(fingerprint(settings_.rebuild) + base::join(install_plan.downstream, " "));
  return key.hex();
}

void Installer::assemble(const InstallPlan& install_plan, const fs::path& prefix, bool will_be_changed) {
  Overlay overlay;
  // Each layer's lock is released at once, because a tree of loose files has more layers than a process may open files.
  const auto add = [&](const BuildParts& parts) {
    for (const BuildPart& part : parts) {
      const CachedTree layer = layers_.obtain(part);
      overlay.add(layer.root, layer.entries);
    }
  };
  add(install_plan.base);
  for (const BuildPart& part : install_plan.stale) overlay.remove(layers_.obtain(part).entries);
  add(install_plan.own.parts);
  overlay.write_to(prefix, will_be_changed ? Overlay::Method::copy : Overlay::Method::link);
}

void Installer::run_commands(const Commit& commit, const InstallPlan& install_plan, const fs::path& prefix) {
  std::optional<SourceFolder> source;
  if (has_clone()) source = check_out(commit);
  const auto run = [&](const std::string& command, const char* flag) {
    Variables variables = Environment(commit.id, prefix, scope_.families()).variables();
    variables["ANYCCL_BISECT_REPLACED"] = base::join(install_plan.replaced, " ");
    variables["ANYCCL_BISECT_DOWNSTREAM"] = base::join(install_plan.downstream, " ");
    if (source) variables["PWD"] = variables["ANYCCL_BISECT_SOURCE"] = source->path();
    make_folder(context_.logs);
    const std::string log = context_.logs / concat(flag, "-", git::short_id(commit.id), ".log");
    reporter_.note(concat(git::short_id(commit.id), ": running --", flag, "; its log is ", log));
    const ProcessExit process_exit = run_logged(
        {{"/bin/sh", "-c", command}, variables, log, source ? source->path() : "", 0, context_.echo, context_.lock});
    if (!process_exit.is_success())
      throw BuildUnavailable(Gap::Kind::not_built,
                             concat("--", flag, " ", process_exit.describe(), ": ", end_of_log(log)));
  };
  const std::vector<TreeEntry> before = files_below(prefix);
  if (install_plan.is_built_here) run(settings_.build, "build");
  if (install_plan.is_rebuilt) run(settings_.rebuild, "rebuild");
  // If --build installed nothing, the test would silently use what the system or the base has.
  if (install_plan.is_built_here && files_below(prefix) == before) {
    throw BuildUnavailable(Gap::Kind::not_built,
                           concat("--build left $ANYCCL_BISECT_PREFIX ", before.empty() ? "empty" : "as it was",
                                  "; it must install there"));
  }
}

Installation Installer::install(const Commit& commit, const InstallPlan& install_plan, bool with_source) {
  Installation result{{}, fetch(install_plan)};
  if (is_ready(install_plan)) {
    result.tree.root = (fs::path(install_plan.own.parts[0].file.name) / "").parent_path();
  } else if (!settings_.has_no_builds()) {
    const bool runs_commands = install_plan.is_built_here || install_plan.is_rebuilt;
    result.tree = trees_.obtain(name_of(commit), key_of(install_plan), [&](const fs::path& prefix) {
      assemble(install_plan, prefix, runs_commands);
      if (runs_commands) run_commands(commit, install_plan, prefix);
      return runs_commands;
    });
    if (result.tree.is_new) trees_.trim();
  }
  result.environment =
      settings_.has_no_builds() ? Environment(commit.id) : Environment(commit.id, result.tree.root, scope_.families());
  if (with_source && has_clone()) {
    result.source = check_out(commit);
    result.environment.add_source(result.source->path());
    if (settings_.tests_in_checkout) result.test_folder = result.source->path();
  }
  return result;
}

}  // namespace anyccl::release::bisect
