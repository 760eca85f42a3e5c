// A repository's commits, from a clone or from GitHub.
#pragma once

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

  // As --repo takes it.
  virtual std::string location() const = 0;
  // OWNER/NAME; empty if it is not known to be on GitHub.
  virtual std::string github() const = 0;
  // Null without one.
  virtual const git::Repository* clone() const { return nullptr; }

  virtual std::string resolve(const std::string& revision) = 0;
  virtual Commit describe(const std::string& id) = 0;
  // Oldest first: `newer` and its first parents, down to the first that `older` contains, if there is one.
  virtual std::vector<Commit> first_parents(const std::string& older, const std::string& newer) = 0;
  // Nothing if the path is no submodule in that commit.
  virtual std::optional<Pin> pin(const std::string& commit, const std::string& path) = 0;
  // The submodules that it moves from where its first parent has them.
  virtual Names bumped_by(const Commit& commit) = 0;
};

std::unique_ptr<History> clone_history(git::Repository clone);
std::unique_ptr<History> github_history(const std::string& repository, Reporter& reporter);

}  // namespace anyccl::release::bisect
