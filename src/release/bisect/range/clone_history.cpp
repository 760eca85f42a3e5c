#include "release/bisect/range/history.hpp"
#include "release/store/github_api.hpp"

namespace anyccl::release::bisect {
namespace {

class CloneHistory : public History {
 public:
  explicit CloneHistory(git::Repository clone) : clone_(std::move(clone)) {}

  std::string location() const override { return clone_.top(); }
  const git::Repository* clone() const override { return &clone_; }

  // The remote `upstream` comes first, because in the clone of a fork it is the one that has CI's builds.
  std::string github() const override {
    for (const char* key : {"remote.upstream.url", "remote.origin.url"}) {
      if (const auto name = store::repository_in(clone_.ask({"config", key}).value_or(""))) return *name;
    }
    return "";
  }

  std::string resolve(const std::string& revision) override { return clone_.resolve(revision); }
  Commit describe(const std::string& id) override { return clone_.describe(id); }

  std::vector<Commit> first_parents(const std::string& older, const std::string& newer) override {
    // With --first-parent, git would count commits that `older` has merged as new. So list all new commits, and follow
    // the first parents here.
    std::map<std::string, Commit> added;
    for (Commit& commit : clone_.list({newer, "^" + older})) added[commit.id] = std::move(commit);
    std::vector<Commit> chain;
    for (Names next = {newer}; !next.empty(); next = chain.back().parents) {
      const auto found = added.find(next[0]);
      chain.push_back(found != added.end() ? found->second : describe(next[0]));
      if (found == added.end()) return {chain.rbegin(), chain.rend()};
    }
    return {};
  }

  std::optional<std::string> newest_until(const std::string& tip, std::time_t moment) override {
    const std::vector<Commit> found =
        clone_.list({"--first-parent", "--max-count=1", base::concat("--min-age=", moment), tip});
    return found.empty() ? std::nullopt : std::optional(found[0].id);
  }

  std::optional<Pin> pin(const std::string& commit, const std::string& path) override {
    const std::string entry = clone_.run({"ls-tree", "-z", "--full-tree", commit, "--", path});
    const Names fields = base::split(entry.substr(0, entry.find('\t')), ' ');
    if (fields.size() != 3 || fields[1] != "commit") return std::nullopt;
    return Pin{fields[2], clone_.submodule(commit, path).url};
  }

  Names bumped_by(const Commit& commit) override {
    if (commit.parents.empty()) return {};
    const Names changes = base::split(
        clone_.run({"diff-tree", "-r", "-z", "--ignore-submodules=none", commit.parents[0], commit.id, "--"}), '\0');
    Names paths;
    for (size_t i = 0; i + 1 < changes.size(); i += 2) {
      if (changes[i].starts_with(":160000 160000 ")) paths.push_back(changes[i + 1]);
    }
    return paths;
  }

 private:
  git::Repository clone_;
};

}  // namespace

std::unique_ptr<History> clone_history(git::Repository clone) {
  return std::make_unique<CloneHistory>(std::move(clone));
}

}  // namespace anyccl::release::bisect
