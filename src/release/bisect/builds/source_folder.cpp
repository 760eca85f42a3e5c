#include "release/bisect/builds/source_folder.hpp"

#include "base/files.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/store/http.hpp"

namespace anyccl::release::bisect {

SourceFolder::SourceFolder(const git::Repository& clone, const std::string& commit, const std::filesystem::path& place,
                           Reporter& reporter)
    : path_(place / "source") {
  make_folder(path_);
  lock_ = lock_file(place / "lock", LOCK_EX | LOCK_NB);
  if (!lock_) {
    reporter.note("waiting for another build or test in " + path_);
    lock_ = lock_file(place / "lock", LOCK_EX);
  }
  const auto answer = [&](const Names& question) { return clone.ask(question).value_or(""); };
  const std::string own = path_ + "/.git";
  git::run_git(git::git_command(
      {"init", "--quiet", "--template=", "--object-format=" + answer({"rev-parse", "--show-object-format"}), path_}));
  const std::string objects = std::filesystem::path(clone.top()) / answer({"rev-parse", "--git-path", "objects"});
  base::replace_file(own + "/objects/info/alternates", objects + "\n");
  base::replace_file(own + "/HEAD", commit + "\n");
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

}  // namespace anyccl::release::bisect
