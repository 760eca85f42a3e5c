// A clone, accessed through git's plumbing commands. Nothing here changes its checkout, index or references.
#pragma once

#include "release/git/commit.hpp"
#include "release/process/capture.hpp"

namespace anyccl::release::git {

class Repository {
 public:
  // Opens the repository that `folder` lies in, and throws if there is none.
  explicit Repository(const std::string& folder);
  // Returns the repository whose top folder or .git folder is `folder`, if there is one.
  static std::optional<Repository> at(const std::string& folder);

  // Both are absolute. A bare repository's top is its git folder.
  const std::string& top() const { return top_; }
  const std::string& git_folder() const { return git_folder_; }

  base::Command command(const Names& arguments) const;
  // Runs git and returns its output. If git fails, this throws with git's message.
  std::string run(const Names& arguments, std::string_view input = {}) const;
  // Runs git and returns its output without the last line end, or nothing if git fails.
  std::optional<std::string> ask(const Names& arguments) const;

  std::optional<std::string> find_commit(const std::string& revision) const;
  // Returns the hash of a commit. Throws if the revision names none.
  std::string resolve(const std::string& revision) const;
  Commit describe(const std::string& id) const { return list({"--no-walk", id}).at(0); }
  // Returns the commits that `git rev-list` selects with these arguments.
  std::vector<Commit> list(const Names& selection) const;

  struct Submodule {
    std::string name;
    std::string url;  // A relative URL has been made absolute.
  };
  // Looks the path up in the commit's .gitmodules. Both fields are empty if it is not listed there.
  Submodule submodule(const std::string& commit, const std::string& path) const;
  // Returns the submodule's own clone, if that exists and has all the `needed` commits.
  std::optional<Repository> submodule_clone(const std::string& commit, const std::string& path,
                                            const Names& needed) const;

 private:
  std::string top_;
  std::string git_folder_;
};

// Runs a git command and returns its output. If git fails, this throws with git's message.
std::string run_git(const base::Command& command, std::string_view input = {});
// Returns a git command without the environment variables that would point it at another repository.
base::Command git_command(const Names& arguments);
// Resolves a submodule's URL, which may be relative to that of its superproject.
std::string absolute_url(std::string url, std::string relative_to);

}  // namespace anyccl::release::git
