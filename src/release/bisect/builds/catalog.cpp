#include "release/bisect/builds/catalog.hpp"

#include "release/bisect/builds/location.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;

// Returns names for the parts that stay the same from commit to commit, so that an incomplete upload can be recognised.
Names stable_names_of(const BuildParts& parts) {
  static const Regex hash_or_run("[0-9a-f]{7,}");
  Names stems;
  for (const BuildPart& part : parts) {
    if (part.artifact) {
      stems.push_back(part.artifact->stem());
    } else if (part.kind == BuildPart::Kind::archive) {
      hash_or_run.replace_in(stems.emplace_back(part.file.name), "*");
    } else {
      add_new(stems, installation_folders(part));
    }
  }
  return stems;
}

Names lacked_by(const Build& build, Names stems) {
  std::erase_if(stems, [own = stable_names_of(build.parts)](const std::string& stem) { return has(own, stem); });
  return stems;
}

bool may_be_unfinished(const Build& build) { return build.run && build.run->conclusion != "success"; }

void append(BuildParts& parts, const BuildParts& more) { parts.insert(parts.end(), more.begin(), more.end()); }

}  // namespace

Catalog::Catalog(const BuildSettings& settings, const Range& range, Reporter& reporter)
    : settings_(settings), range_(range), scope_(settings), finder_(settings, range, scope_.index_groups(), reporter) {
  if (settings.has_no_builds()) return;
  if (!range.base.empty()) {
    base_ = finder_.base();
    try {
      base_->parts = scope_.select(std::move(base_->parts));
    } catch (const BuildUnavailable& unavailable) {
      throw_error("in the base ", base_->location, ", ", unavailable.what());
    }
  }
  find_ends();
  if (ends_.size() == 2 && !settings.takes_incomplete) replace_unfinished_ends();

  BuildParts seen = base_ ? base_->parts : BuildParts();
  for (const Build& end : ends_) append(seen, scope_.select(end.parts));
  scope_.infer_family(seen);
  const auto has_artifacts = [](const Build& end) { return !artifacts_in(end.parts).empty(); };
  if (!settings.components.empty() && artifacts_in(seen).empty() && std::ranges::none_of(ends_, has_artifacts))
    reporter.note("--component selects nothing here, as these builds are not made of TheRock's artifacts");
  for (const std::string& include : settings.includes) {
    const auto is_hit = [pattern = Regex(include)](const BuildPart& part) {
      return pattern.is_found_in(part.file.name);
    };
    if (!ends_.empty() && std::ranges::none_of(seen, is_hit)) throw_error("--include '", include, "' matches nothing");
  }
  if (ends_.size() < 2 || settings.takes_incomplete) return;
  expected_ = stable_names_of(scope_.select(ends_[0].parts));
  std::erase_if(expected_,
                [newest = stable_names_of(ends_[1].parts)](const std::string& stem) { return !has(newest, stem); });
}

void Catalog::find_ends() {
  ends_.clear();
  known_.clear();
  const size_t last = range_.commits.size() - 1;
  if (settings_.build.empty()) {
    const std::optional<size_t> oldest = find_end(0, last);
    if (oldest && *oldest != last) find_end(last, *oldest + 1);
  } else {
    find_end(0, 0);
    find_end(last, last);
    known_.clear();
  }
}

// If an end's run is unfinished and lacks parts that the other end has, a neighbour becomes the end. The newest
// commit's run is often still uploading.
void Catalog::replace_unfinished_ends() {
  for (const size_t i : {0U, 1U}) {
    const Build& end = ends_[i];
    const Names of_other = stable_names_of(scope_.select(ends_[1 - i].parts));
    // Archives that are not artifacts may have a version in their names, so for those only a smaller count shows a
    // lack.
    const bool can_tell =
        are_all_artifacts(end.parts) || stable_names_of(scope_.select(end.parts)).size() < of_other.size();
    if (may_be_unfinished(end) && can_tell && !lacked_by(end, of_other).empty())
      add_new(expected_of_unfinished_, of_other);
  }
  if (expected_of_unfinished_.empty()) return;
  find_ends();
  if (ends_.size() < 2) return;
  // From now on the new ends say what to expect. If a complete build lacks an archive too, it was dropped on purpose.
  expected_of_unfinished_.clear();
  known_.clear();
}

std::optional<size_t> Catalog::find_end(size_t from, size_t to) {
  for (size_t position = from;; position += from < to ? 1 : size_t{0} - 1) {
    try {
      finder_.find(range_.commits[position], [&](const Build& build) {
        compose(build);
        ends_.push_back(build);
      });
      return position;
    } catch (const BuildUnavailable& unavailable) {
      known_[position] = unavailable.gap();
    } catch (const store::UnreachableError& error) {
      throw store::UnreachableError(
          concat("could not fetch the build of ", range_.commits[position].id, ": ", error.what()));
    }
    if (position == to) return std::nullopt;
  }
}

InstallPlan Catalog::compose(const Build& build, bool is_built_here) const {
  InstallPlan install_plan{{build.location, scope_.select(build.parts), build.run}, is_built_here};
  install_plan.replaced = artifacts_in(build.parts);
  BuildParts of_ends;
  for (const Build& end : ends_) append(of_ends, scope_.select(end.parts));
  if (is_built_here) {
    // --build is assumed to make the same artifacts as CI.
    install_plan.replaced = artifacts_in(of_ends);
  } else {
    // A cancelled run may have uploaded only some of its archives, and the test would then fail for lack of the rest.
    Names absent = lacked_by(build, expected_);
    if (may_be_unfinished(build)) add_new(absent, lacked_by(build, expected_of_unfinished_));
    if (!absent.empty())
      no_build("it lacks ", base::join(absent, ", "), ", which other builds have (--allow-incomplete takes it)");
    if (install_plan.own.parts.empty() && settings_.rebuild.empty()) no_build("it holds nothing that the test needs");
  }
  const auto is_replaced = [&](const BuildPart& part) {
    return part.artifact && has(install_plan.replaced, part.artifact->name);
  };
  if (base_) {
    install_plan.base = base_->parts;
    std::erase_if(install_plan.base, is_replaced);
    const bool is_exact = are_all_artifacts(base_->parts);
    std::ranges::copy_if(of_ends, std::back_inserter(install_plan.stale),
                         [&](const BuildPart& part) { return !part.artifact || (!is_exact && is_replaced(part)); });
  }
  if (!settings_.rebuild.empty()) {
    const bool are_known = !install_plan.replaced.empty() && are_all_artifacts(build.parts);
    const std::optional<Names> downstream = are_known ? scope_.downstream_of(install_plan.replaced) : std::nullopt;
    install_plan.is_rebuilt = !downstream || !downstream->empty();
    install_plan.downstream = downstream.value_or(Names());
  }
  return install_plan;
}

InstallPlan Catalog::look_up(size_t position) try {
  InstallPlan install_plan;
  if (settings_.has_no_builds()) return install_plan;
  finder_.find(range_.commits[position], [&](const Build& build) { install_plan = compose(build); });
  return install_plan;
} catch (const BuildUnavailable&) {
  if (settings_.build.empty()) throw;
  return compose({}, true);
} catch (const store::UnreachableError& error) {
  throw BuildUnavailable(Gap::Kind::not_fetched, error.what());
}

const InstallPlan& Catalog::install_plan(size_t position) {
  std::unique_lock lock(mutex_);
  if (!known_.contains(position)) {
    lock.unlock();
    std::variant<InstallPlan, Gap> found;
    try {
      found = look_up(position);
    } catch (const BuildUnavailable& unavailable) {
      found = unavailable.gap();
    }
    lock.lock();
    known_.try_emplace(position, std::move(found));
  }
  if (const Gap* gap = std::get_if<Gap>(&known_[position])) throw BuildUnavailable(gap->kind, gap->reason);
  return std::get<InstallPlan>(known_[position]);
}

void Catalog::expect_builds() const {
  if (!ends_.empty() || !settings_.build.empty() || settings_.has_no_builds()) return;
  const auto& [position, gap] = *known_.rbegin();
  throw_error("none of the ", known_.size(), " commits has a build (", git::short_id(range_.commits[position].id), ": ",
              std::get<Gap>(gap).reason, ")");
}

Names Catalog::missing_components() const {
  BuildParts all = base_ ? base_->parts : BuildParts();
  for (const Build& end : ends_) append(all, end.parts);
  if (ends_.empty() || !are_all_artifacts(all) || !settings_.rebuild.empty()) return {};
  Names missing_components;
  for (const auto& [name, artifact] : scope_.components()) {
    if (has(artifacts_in(all), artifact)) continue;
    const char* remedy =
        settings_.topology.empty() ? "if it is a part of another artifact, give --topology; else " : "";
    missing_components.push_back(concat(name, name == artifact ? "" : " (in the artifact " + artifact + ")",
                                        " is missing from ",
                                        base_ ? "both the builds and the base; " : "these builds; ", remedy,
                                        "give a full build as --base, or --rebuild CMD"));
  }
  return missing_components;
}

}  // namespace anyccl::release::bisect
