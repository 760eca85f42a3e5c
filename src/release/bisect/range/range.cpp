#include "release/bisect/range/range.hpp"

#include "release/files/digest.hpp"
#include "release/files/folders.hpp"
#include "release/store/github_api.hpp"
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
    throw_error(short_id(older), " and the first parents of ", short_id(newer), " have no commit in common",
                history.hint_if_shallow());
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

// Says why a range does not start at `older`. If that is no ancestor of the new end, it is put in front to be tested.
void account_for_old_end(Range& range, History& history, const std::string& older, Reporter& reporter) {
  if (range.commits.empty() || range.commits[0].id == older) return;
  const std::string newer = range.commits.back().id;
  const std::string start = short_id(range.commits[0].id);
  if (const std::string hint = history.hint_if_shallow(); !hint.empty())
    reporter.warn(concat("the range may start too early, at ", start, hint));
  range.starts_aside = history.first_parents(newer, older).size() != 1;
  if (range.starts_aside) {
    range.commits.insert(range.commits.begin(), history.describe(older));
    range.notes.push_back(concat(short_id(older), " is no ancestor of ", short_id(newer),
                                 ", so it is tested itself, and the range starts at their merge base, ", start, "."));
  } else {
    range.notes.push_back(concat(short_id(older), " is not among the first parents of ", short_id(newer),
                                 ", so the range starts at ", start, ", which both contain."));
  }
}

Range range_of_ends(History& history, const std::string& good, const std::string& bad, bool finds_fix,
                    Reporter& reporter) {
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
  account_for_old_end(range, history, older, reporter);
  return range;
}

void limit_to_paths(Range& range, const History& history, const Names& paths, Reporter& reporter) {
  if (paths.empty()) return;
  if (history.clone() == nullptr) throw_error("--path needs a clone of ", history.location());
  const std::string& oldest = range.commits[range.starts_aside ? 1 : 0].id;
  std::set<std::string> changing;
  Names unchanged;
  for (const std::string& path : paths) {
    base::Command list = history.clone()->command(
        {"rev-list", "--first-parent", "--full-history", range.commits.back().id, "^" + oldest, "--", path});
    list.environment["GIT_LITERAL_PATHSPECS"] = std::nullopt;
    const std::string ids = git::run_git(list);
    if (ids.empty()) unchanged.push_back(path);
    for (std::string& id : base::split(ids, '\n')) changing.insert(std::move(id));
  }
  for (size_t position = 1; position < range.commits.size(); ++position) {
    if (changing.contains(range.commits[position].id)) range.on_paths.insert(position);
  }
  if (unchanged.empty()) return;
  const std::string problem = concat("no commit of the range changes ", base::join(unchanged, " or "),
                                     "; --path starts at the top of the clone");
  if (range.on_paths.empty()) throw_error(problem);
  reporter.warn(problem);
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

Range open_range(const BisectSettings& settings, Reporter& reporter) {
  const RangeSettings& asked = settings.range;
  if (!asked.versions.empty()) return with_builds(range_of_versions(asked, reporter), settings.builds);
  const std::unique_ptr<History> history = open_history(asked.repository, reporter);
  const auto range_in = [&](History& commits, const std::string& good, const std::string& bad) {
    Range range = range_of_ends(commits, good, bad, asked.finds_fix, reporter);
    limit_to_paths(range, commits, asked.paths, reporter);
    return range;
  };
  if (asked.submodule.empty()) return with_builds(range_in(*history, asked.good, asked.bad), settings.builds);
  const SubmoduleBump bump = bump_between(*history, asked.good, asked.bad, asked.submodule, reporter);
  Range range = range_in(*bump.history, bump.older, bump.newer);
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
    account_for_old_end(inner, *bump.history, bump.older, reporter);
    if (!bump.github.empty()) inner.github = bump.github;
  }
  if (inner.commits.empty()) throw_error("it brings no new commit");
  inner.base = range.base;
  inner.inside = concat(descent.describe(), " of ", short_id(commit.id));
  return inner;
}

}  // namespace anyccl::release::bisect
