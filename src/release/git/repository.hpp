// A clone, through git's plumbing. Nothing here changes its checkout, index or references.
#pragma once

#include "release/process/capture.hpp"
#include "release/git/commit.hpp"

namespace anyccl::release::git {

class Repository {
 public:
  // The one that `folder` lies in. Refuses any other folder.
  explicit Repository(const std::string& folder);
  // The one whose top, or whose .git, is `folder`.
  static std::optional<Repository> at(const std::string& folder);

  // Both are absolute. A bare repository's top is its git folder.
  const std::string& top() const { return top_; }
  const std::string& git_folder() const { return git_folder_; }

  base::Command command(const Names& arguments) const;
  // Its output. Refuses with git's own words if it fails.
  std::string run(const Names& arguments, std::string_view input = {}) const;
  // Its output without the last line end; nothing if it fails.
  std::optional<std::string> ask(const Names& arguments) const;

  std::optional<std::string> find_commit(const std::string& revision) const;
  // Refuses a revision that names no commit.
  std::string resolve(const std::string& revision) const;
  Commit describe(const std::string& id) const { return list({"--no-walk", id}).at(0); }
  // What rev-list selects.
  std::vector<Commit> list(const Names& selection) const;

  struct Submodule {
    std::string name;
    std::string url;  // Made absolute.
  };
  // From the commit's .gitmodules. Both fields are empty if that does not know the path.
  Submodule submodule(const std::string& commit, const std::string& path) const;
  // The submodule's own clone, if that is here and has all these commits.
  std::optional<Repository> submodule_clone(const std::string& commit, const std::string& path,
                                            const Names& needed) const;

 private:
  std::string top_;
  std::string git_folder_;
};

// Runs a command of git's. Refuses with its own words if it fails.
std::string run_git(const base::Command& command, std::string_view input = {});
// The git program, free of the variables that would point it at some other repository.
base::Command git_command(const Names& arguments);
// A submodule's URL may be relative to its super-project's.
std::string absolute_url(std::string url, std::string relative_to);

}  // namespace anyccl::release::git
