// Reads a repository's commits, from a clone or from GitHub.
#pragma once

#include <ctime>
#include <memory>

#include "release/git/repository.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::bisect {

using git::Commit;

class History {
 public:
  struct Pin {
    std::string commit;
    std::string url;
  };

  virtual ~History() = default;

  // Returns the repository in the form that --repo takes.
  virtual std::string location() const = 0;
  // Returns OWNER/NAME, or an empty string if the repository is not known to be on GitHub.
  virtual std::string github() const = 0;
  // Returns null if the history does not come from a clone.
  virtual const git::Repository* clone() const { return nullptr; }

  // Returns a clause to end an error with, if the history is incomplete, and otherwise an empty string.
  std::string hint_if_shallow() const {
    const bool is_shallow = clone() != nullptr && clone()->ask({"rev-parse", "--is-shallow-repository"}) == "true";
    return is_shallow ? "; this is a shallow clone, so try git fetch --unshallow" : "";
  }

  virtual std::string resolve(const std::string& revision) = 0;
  virtual Commit describe(const std::string& id) = 0;
  // Returns `newer` and its first parents, the oldest first, back to the first one that `older` contains. The list is
  // empty if `older` contains none of them.
  virtual std::vector<Commit> first_parents(const std::string& older, const std::string& newer) = 0;
  // Returns the newest among `tip` and its first parents that was committed no later than `moment`, if there is one.
  virtual std::optional<std::string> newest_until(const std::string& tip, std::time_t moment) = 0;
  // Returns the commit and URL of a submodule, or nothing if the path is not a submodule in that commit.
  virtual std::optional<Pin> pin(const std::string& commit, const std::string& path) = 0;
  // Returns the paths of the submodules that the commit changes, compared with its first parent.
  virtual Names bumped_by(const Commit& commit) = 0;
};

std::unique_ptr<History> clone_history(git::Repository clone);
std::unique_ptr<History> github_history(const std::string& repository, Reporter& reporter);

}  // namespace anyccl::release::bisect
