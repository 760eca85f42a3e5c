#include <nlohmann/json.hpp>
#include <set>

#include "release/bisect/range/history.hpp"
#include "release/store/github.hpp"
#include "release/support/dates.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;
using nlohmann::json;
using store::member_of;
using store::text_of;

class GitHubHistory : public History {
 public:
  GitHubHistory(const std::string& repository, Reporter& reporter) : github_(repository, reporter) {}

  std::string location() const override { return github_.repository(); }
  std::string github() const override { return github_.repository(); }
  std::string resolve(const std::string& revision) override { return github_.resolve(revision); }

  Commit describe(const std::string& id) override {
    if (!known_.contains(id)) learn(github_.get("/commits/" + id, "commit " + id));
    if (!known_.contains(id)) throw store::UnreachableError("GitHub does not describe the commit " + id);
    return known_.at(id);
  }

  std::vector<Commit> first_parents(const std::string& older, const std::string& newer) override {
    std::set<std::string> added;
    size_t total = 0;
    // Without a page parameter, GitHub would cut the list to 250 commits and still end it with the newest.
    const std::string path = concat("/compare/", older, "...", newer, "?per_page=100&page=1");
    github_.get_pages(path, concat("way from ", older, " to ", newer), [&](const json& page) {
      if (member_of(page, "total_commits").is_number_unsigned()) total = page["total_commits"];
      learn(member_of(page, "base_commit"));
      learn(member_of(page, "merge_base_commit"));
      for (const json& commit : member_of(page, "commits")) added.insert(learn(commit));
      return true;
    });
    if (added.size() < total)
      throw store::UnreachableError(concat("GitHub lists only ", added.size(), " of ", total, " commits; use a clone"));
    std::vector<Commit> chain;
    for (Names next = {newer}; !next.empty(); next = chain.back().parents) {
      chain.push_back(describe(next[0]));
      if (added.erase(next[0]) == 0) return {chain.rbegin(), chain.rend()};
    }
    return {};
  }

  // GitHub's list includes the commits of merged branches, so its answer only says where to look.
  std::optional<std::string> newest_until(const std::string& tip, std::time_t moment) override {
    const std::string until = date_text(moment);
    const json listed = github_.get(concat("/commits?per_page=1&sha=", tip, "&until=", percent_encode(until)),
                                    "commits until " + until);
    if (!listed.is_array() || listed.empty()) return std::nullopt;
    std::optional<std::string> newest;
    for (const Commit& commit : first_parents(learn(listed[0]), tip)) {
      if (commit.committed <= moment) newest = commit.id;
    }
    return newest;
  }

  std::optional<Pin> pin(const std::string& commit, const std::string& path) override {
    const json entry =
        github_.get(concat("/contents/", percent_encode(path, "/"), "?ref=", commit), path + " at " + commit);
    if (text_of(entry, "type") != "submodule" || !git::is_hash(text_of(entry, "sha"))) return std::nullopt;
    const std::string own_url = concat("https://", store::github_host(), "/", github_.repository());
    return Pin{text_of(entry, "sha"), git::absolute_url(text_of(entry, "submodule_git_url"), own_url)};
  }

  Names bumped_by(const Commit& commit) override {
    const json whole = github_.get("/commits/" + commit.id, "commit " + commit.id);
    Names paths;
    for (const json& file : member_of(whole, "files")) {
      if (text_of(file, "patch").starts_with("@@ -1 +1 @@\n-Subproject commit "))
        paths.push_back(text_of(file, "filename"));
    }
    return paths;
  }

 private:
  std::string learn(const json& given) {
    const json& details = member_of(given, "commit");
    const std::string message = text_of(details, "message");
    Commit commit{text_of(given, "sha"),
                  {},
                  parse_date(text_of(member_of(details, "committer"), "date")).value_or(0),
                  text_of(member_of(details, "author"), "name"),
                  message.substr(0, message.find_first_of("\r\n"))};
    for (const json& parent : member_of(given, "parents")) commit.parents.push_back(text_of(parent, "sha"));
    if (git::is_hash(commit.id) && std::ranges::all_of(commit.parents, git::is_hash)) known_[commit.id] = commit;
    return commit.id;
  }

  store::GitHub github_;
  std::map<std::string, Commit> known_;
};

}  // namespace

std::unique_ptr<History> github_history(const std::string& repository, Reporter& reporter) {
  return std::make_unique<GitHubHistory>(repository, reporter);
}

}  // namespace anyccl::release::bisect
