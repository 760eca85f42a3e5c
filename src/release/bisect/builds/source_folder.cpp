#include "release/bisect/builds/source_folder.hpp"

#include <utime.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "release/bisect/settings/programs.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/files/tree.hpp"
#include "release/store/http.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;

// This file lists the scripts that were copied in, so that they are removed even after a search was killed.
constexpr const char* kListOfCopies = "/.git/copied-scripts";

base::Descriptor lock_place(const fs::path& place, Reporter& reporter) {
  make_folder(place);
  if (base::Descriptor lock = lock_file(place / "lock", LOCK_EX | LOCK_NB)) return lock;
  reporter.note("waiting for another build or test in " + (place / "source").string());
  return lock_file(place / "lock", LOCK_EX);
}

}  // namespace

SourceFolder::SourceFolder(const git::Repository& clone, const std::string& commit, const std::filesystem::path& place,
                           Reporter& reporter)
    : path_(place / "source"), clone_top_(clone.top()), lock_(lock_place(place, reporter)) {
  make_folder(path_);
  remove_copies();
  const auto answer = [&](const Names& question) { return clone.ask(question).value_or(""); };
  const std::string own = path_ + "/.git";
  git::run_git(git::git_command(
      {"init", "--quiet", "--template=", "--object-format=" + answer({"rev-parse", "--show-object-format"}), path_}));
  const std::string objects = std::filesystem::path(clone.top()) / answer({"rev-parse", "--git-path", "objects"});
  base::replace_file(own + "/objects/info/alternates", objects + "\n");
  base::replace_file(own + "/HEAD", commit + "\n");
  // Builds often take their version from `git describe`, which needs the tags.
  base::replace_file(own + "/packed-refs", clone.run({"for-each-ref", "--format=%(objectname) %(refname)", "refs/heads",
                                                      "refs/remotes", "refs/tags"}));
  // The relative URLs of submodules are resolved against the origin.
  const std::string origin = clone.ask({"config", "remote.origin.url"}).value_or(clone.top());
  git::run_git(git::git_command({"-C", path_, "config", "remote.origin.url", store::public_url(origin)}));
  std::filesystem::remove(own + "/index.lock");

  // Check out with the git folder of the user's clone, which can fetch missing blobs and has the user's filters.
  base::Command checkout =
      git::git_command({"-C", path_, "--git-dir", clone.git_folder(), "--work-tree", path_, "-c",
                        "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", "-c",
                        "core.hooksPath=/dev/null", "read-tree", "--no-recurse-submodules", "-u", "--reset", commit});
  checkout.environment["GIT_INDEX_FILE"] = own + "/index";
  git::run_git(checkout);
}

void SourceFolder::erase(const fs::path& place, Reporter& reporter) {
  const base::Descriptor lock = lock_place(place, reporter);
  if (fs::exists(place / "source")) remove_tree(place / "source");
}

Names SourceFolder::adopt(Names command) const {
  for (const std::string& script : scripts_run_by(command)) {
    const fs::path given = fs::path(script).lexically_normal();
    if (given.is_relative() && *given.begin() != "..") {
      copy_in(script, given);
      continue;
    }
    // This path does not lead into the checkout, so the command needs another one.
    fs::path place = fs::canonical(script);
    if (lies_within(place, clone_top_)) {
      const fs::path relative = fs::relative(place, clone_top_);
      copy_in(script, relative);
      place = path_ / relative;
    } else if (given.is_absolute() && !lies_within(given.parent_path(), clone_top_)) {
      continue;
    }
    std::ranges::replace(command, script, place.string());
  }
  return command;
}

void SourceFolder::copy_in(const fs::path& script, const fs::path& relative) const {
  const fs::path copy = path_ / relative;
  if (fs::exists(fs::symlink_status(copy)) || !lies_within(copy, path_)) return;
  const std::string list = path_ + kListOfCopies;
  base::replace_file(list, base::read_file(list).value_or("") + relative.string() + '\0');
  make_folder(copy.parent_path());
  fs::copy_file(script, copy);
  // If the script is one that the build generates, its age makes the build replace it.
  const utimbuf long_ago = {.actime = 1, .modtime = 1};
  utime(copy.c_str(), &long_ago);
}

void SourceFolder::remove_copies() const {
  const std::string list = path_ + kListOfCopies;
  for (const std::string& relative : base::split(base::read_file(list).value_or(""), '\0')) {
    const fs::path copy = fs::path(path_) / relative;
    std::error_code gone;
    if (!relative.empty() && lies_within(copy.parent_path(), path_)) fs::remove(copy, gone);
  }
  fs::remove(list);
}

}  // namespace anyccl::release::bisect
