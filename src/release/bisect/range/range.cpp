#include "release/bisect/range/range.hpp"

#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/store/github_api.hpp"
#include "release/support/regex.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;
using base::concat;
using git::short_id;

// The range is empty if `newer` has no commit that `older` lacks.
Range range_between(History& history, const std::string& older, const std::string& newer) {
  Range range{history.first_parents(older, newer), history.location(), history.github()};
  if (range.commits.empty())
    throw_error(short_id(older), " and the first parents of ", short_id(newer), " have no commit in common");
  if (range.commits.size() == 1) range.commits.clear();
  return range;
}

// Makes a clone without blobs, because most searches need only the commits. Git fetches a file when it is needed.
git::Repository clone_in_cache(const std::string& url, const Names& needed, Reporter& reporter) {
  const fs::path folder = bisect_folder() / "clones" / sha256_of(url).substr(0, 16);
  if (!fs::exists(folder)) {
    reporter.note("cloning " + without_secrets(url));
    const ScratchFolder scratch(folder.parent_path());
    git::run_git(git::git_command({"clone", "--quiet", "--bare", "--filter=blob:none", "--", url, scratch.path()}));
    std::error_code another_was_first;
    fs::rename(scratch.path(), folder, another_was_first);
  }
  git::Repository clone(folder);
  for (const std::string& id : needed) {
    if (!clone.find_commit(id)) clone.run({"fetch", "--quiet", "origin", id});
  }
  return clone;
}

struct SubmoduleBump {
  std::unique_ptr<History> history;
  std::string older;
  std::string newer;
  std::string github;
};

SubmoduleBump bump_between(History& super, const std::string& older, const std::string& newer, std::string path,
                           Reporter& reporter) {
  path = (fs::path(path) / "").lexically_normal().parent_path();
  const auto pin_at = [&](const std::string& commit) {
    const std::optional<History::Pin> pin = super.pin(commit, path);
    if (!pin) throw_error(path, " is no submodule of ", super.location(), " at ", short_id(commit));
    return *pin;
  };
  const History::Pin before = pin_at(older);
  const History::Pin after = pin_at(newer);
  if (before.commit == after.commit)
    throw_error("the submodule ", path, " is at ", short_id(after.commit), " in both ", short_id(older), " and ",
                short_id(newer));
  SubmoduleBump bump{nullptr, before.commit, after.commit, store::repository_in(after.url).value_or("")};
  const Names needed = {before.commit, after.commit};
  if (auto own = super.clone() != nullptr ? super.clone()->submodule_clone(newer, path, needed) : std::nullopt) {
    bump.history = clone_history(std::move(*own));
  } else if (!bump.github.empty()) {
    bump.history = github_history(bump.github, reporter);
  } else {
    if (after.url.empty()) throw_error(".gitmodules has no URL for ", path);
    bump.history = clone_history(
        with_context("the submodule " + path, [&] { return clone_in_cache(after.url, needed, reporter); }));
  }
  return bump;
}

Range range_of_ends(History& history, const std::string& good, const std::string& bad, bool finds_fix) {
  if (good == bad) throw_error("the good and the bad end are both ", short_id(good));
  std::string older = finds_fix ? bad : good;
  std::string newer = finds_fix ? good : bad;
  Range range = range_between(history, older, newer);
  if (range.commits.empty() && !finds_fix)
    throw_error("the bad end, ", short_id(bad), ", is older than the good one; swap them, or give --find-fix");
  // With --find-fix, some people still call the older end good, so try the other order too.
  if (range.commits.empty()) {
    std::swap(older, newer);
    range = range_between(history, older, newer);
  }
  if (range.commits[0].id != older) {
    range.notes.push_back(concat(short_id(older), " is not among the first parents of ", short_id(newer),
                                 ", so the range starts at ", short_id(range.commits[0].id), ", which both contain."));
  }
  return range;
}

Range range_of_versions(const RangeSettings& settings) {
  Range range;
  const Names& versions = settings.versions;
  for (const std::string& version : versions) {
    if (!Regex(R"(^\w[\w.+-]*$)").is_found_in(version))
      throw_error("the version '", version, "' may have only letters, digits and . _ + - in it");
    if (std::ranges::count(versions, version) > 1) throw_error("the version ", version, " is listed twice");
  }
  const auto place_of = [&](const std::string& end, size_t otherwise) {
    if (!end.empty() && !has(versions, end)) throw_error(end, " is not among the versions");
    return end.empty() ? otherwise : static_cast<size_t>(std::ranges::find(versions, end) - versions.begin());
  };
  const size_t last = versions.size() - 1;
  const size_t good = place_of(settings.good, settings.finds_fix ? last : 0);
  const size_t bad = place_of(settings.bad, settings.finds_fix ? 0 : last);
  if (good == bad) throw_error("a search needs at least two versions");
  if (good > bad && !settings.finds_fix)
    throw_error("the bad version comes before the good one; list the oldest first, or give --find-fix");
  for (size_t i = std::min(good, bad); i <= std::max(good, bad); ++i) range.commits.push_back({versions[i]});
  return range;
}

Range with_builds(Range range, const BuildSettings& builds) {
  if (!builds.github.empty()) range.github = builds.github;
  range.workflow = builds.workflow;
  range.base = builds.base;
  return range;
}

}  // namespace

std::unique_ptr<History> open_history(const std::string& location, Reporter& reporter) {
  if (location.empty() || fs::exists(location))
    return clone_history(git::Repository(location.empty() ? "." : location));
  if (const std::optional<std::string> name = store::repository_in(location)) return github_history(*name, reporter);
  if (!store::is_repository(location))
    throw_error("there is no folder ", without_secrets(location), "; give a clone, or OWNER/NAME on GitHub");
  return github_history(location, reporter);
}

RangeSettings pin_ends(RangeSettings settings, Reporter& reporter) {
  if (!settings.versions.empty()) return settings;
  const std::unique_ptr<History> history = open_history(settings.repository, reporter);
  settings.repository = history->location();
  std::string& newer =
      settings.finds_fix && settings.good.empty() && !settings.bad.empty() ? settings.good : settings.bad;
  std::string& older = &newer == &settings.good ? settings.bad : settings.good;
  newer = history->resolve(newer.empty() ? "HEAD" : newer);
  const Names named = older.empty() ? history->describe(newer).parents : Names{older};
  if (named.empty()) throw_error(short_id(newer), " has no parent; give --good");
  older = history->resolve(named[0]);
  return settings;
}

Range open_range(const BisectSettings& settings, Reporter& reporter) {
  const RangeSettings& asked = settings.range;
  if (!asked.versions.empty()) return with_builds(range_of_versions(asked), settings.builds);
  const std::unique_ptr<History> history = open_history(asked.repository, reporter);
  if (asked.submodule.empty())
    return with_builds(range_of_ends(*history, asked.good, asked.bad, asked.finds_fix), settings.builds);
  const SubmoduleBump bump = bump_between(*history, asked.good, asked.bad, asked.submodule, reporter);
  Range range = range_of_ends(*bump.history, bump.older, bump.newer, asked.finds_fix);
  if (!bump.github.empty()) range.github = bump.github;
  range.inside = Descent{asked.submodule}.describe();
  return with_builds(std::move(range), settings.builds);
}

std::pair<Range, size_t> range_around(const std::string& revision, const BisectSettings& settings, Reporter& reporter) {
  if (const Names& versions = settings.range.versions; !versions.empty()) {
    Range range;
    for (const std::string& version : versions) range.commits.push_back({version});
    return {with_builds(std::move(range), settings.builds),
            static_cast<size_t>(std::ranges::find(versions, revision) - versions.begin())};
  }
  const std::unique_ptr<History> history = open_history(settings.range.repository, reporter);
  const git::Repository* clone = history->clone();
  Names ids = {revision};
  if (revision.empty()) {
    if (clone == nullptr) throw_error("without a clone, give --commit");
    ids = {clone->find_commit("BISECT_HEAD").value_or("HEAD")};
    const auto good = clone->ask({"for-each-ref", "--count=1", "--format=%(objectname)", "refs/bisect/good-*"});
    const auto bad = clone->find_commit("refs/bisect/bad");
    if (good && !good->empty() && bad) ids = {*good, ids[0], *bad};
  }
  if (!settings.range.good.empty()) ids = {settings.range.good, ids[ids.size() / 2], settings.range.bad};
  Range range{{}, history->location(), history->github()};
  for (const std::string& id : ids) range.commits.push_back(history->describe(history->resolve(id)));
  return {with_builds(std::move(range), settings.builds), ids.size() / 2};
}

std::vector<Descent> descents_from(const Range& range, size_t culprit, Reporter& reporter) {
  if (range.repository.empty()) return {};
  const Commit& commit = range.commits[culprit];
  // A merge is searched through its branch first. If the branch updates a submodule, the next level descends into that.
  if (commit.parents.size() > 1) return std::vector<Descent>(commit.parents.size() - 1);
  std::vector<Descent> descents;
  for (std::string& path : open_history(range.repository, reporter)->bumped_by(commit))
    descents.push_back({std::move(path)});
  return descents;
}

Range descend(const Range& range, size_t culprit, const Descent& descent, Reporter& reporter) {
  const Commit& commit = range.commits[culprit];
  const std::unique_ptr<History> history = open_history(range.repository, reporter);
  Range inner;
  if (descent.submodule.empty()) {
    inner = range_between(*history, commit.parents[0], commit.parents[1]);
    inner.github = range.github;
    inner.workflow = range.workflow;
  } else {
    const SubmoduleBump bump = bump_between(*history, commit.parents[0], commit.id, descent.submodule, reporter);
    inner = range_between(*bump.history, bump.older, bump.newer);
    if (!bump.github.empty()) inner.github = bump.github;
  }
  if (inner.commits.empty()) throw_error("it brings no new commit");
  inner.base = range.base;
  inner.inside = concat(descent.describe(), " of ", short_id(commit.id));
  return inner;
}

}  // namespace anyccl::release::bisect
