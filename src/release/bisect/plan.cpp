#include "release/bisect/plan.hpp"

#include <bit>

#include "release/support/parallel.hpp"

namespace anyccl::release::bisect {
namespace {

SearchPlan::BuildContents contents_of(const std::string& location, const BuildParts& parts) {
  SearchPlan::BuildContents contents{location, "", artifacts_in(parts), {}};
  for (const BuildPart& part : parts) {
    if (!part.store) continue;
    contents.archives.push_back(part.file.name);
    // An index page gives no exact size, so ask the store for it.
    contents.bytes +=
        (part.file.size ? part.file : part.store->find(part.file.name).value_or(part.file)).size.value_or(0);
  }
  return contents;
}

SearchPlan::Entry plan_commit(Catalog& catalog, size_t position) try {
  const InstallPlan& install_plan = catalog.install_plan(position);
  SearchPlan::Entry entry{contents_of(install_plan.own.location, install_plan.own.parts), std::nullopt,
                          install_plan.is_built_here};
  entry.contents.artifacts = install_plan.replaced;
  if (install_plan.own.run) entry.contents.run = install_plan.own.run->id;
  return entry;
} catch (const BuildUnavailable& unavailable) {
  return {{}, unavailable.gap()};
} catch (const store::UnreachableError& error) {
  return {{}, Gap{Gap::Kind::not_fetched, error.what()}};
}

const char* source_of(const std::string& artifact, const InstallPlan& install_plan) {
  if (has(install_plan.replaced, artifact)) return "builds";
  if (install_plan.is_rebuilt && has(install_plan.downstream, artifact)) return "rebuild";
  if (has(artifacts_in(install_plan.base), artifact)) return "base";
  if (install_plan.is_rebuilt) return "rebuild";
  return !install_plan.is_built_here && are_all_artifacts(install_plan.own.parts) &&
                 are_all_artifacts(install_plan.base)
             ? "missing"
             : "unknown";
}

}  // namespace

SearchPlan make_plan(const BisectSettings& settings, Reporter& reporter) {
  constexpr size_t kConnections = 8;
  SearchPlan plan{open_range(settings, reporter)};
  Catalog catalog(settings.builds, plan.range, reporter);
  plan.problems = catalog.missing_components();
  plan.families = catalog.scope().families();
  plan.commits.resize(plan.range.commits.size());
  for_each_on_threads(plan.commits.size(), kConnections, [&](size_t i) {
    plan.commits[i] = plan.range.is_within_limits(i) ? plan_commit(catalog, i)
                                                     : SearchPlan::Entry{{}, Gap{Gap::Kind::skipped, "by --path"}};
  });

  size_t testable = 0;
  size_t newest = 0;
  for (size_t position = 0; position < plan.commits.size(); ++position) {
    if (plan.commits[position].gap) continue;
    ++testable;
    newest = position;
    plan.bytes += plan.commits[position].contents.bytes;
  }
  if (testable < 2) plan.problems.emplace_back("a search needs at least two commits with a build");
  if (testable == 0) return plan;
  plan.runs = testable < 2 ? 1 : 2 + std::bit_width(testable - 2);
  plan.bytes = plan.bytes / testable * plan.runs;
  // The two runs that confirm the culprit need no further build.
  if (testable >= 2) plan.runs += 2;
  const InstallPlan& install_plan = catalog.install_plan(newest);
  if (const std::optional<Build>& base = catalog.base()) {
    plan.base = contents_of(base->location, install_plan.base);
    plan.bytes += plan.base->bytes;
    if (!install_plan.replaced.empty())
      plan.downstream = catalog.scope().downstream_of(install_plan.replaced).value_or(Names());
  }
  if (install_plan.is_rebuilt) plan.downstream = install_plan.downstream;
  for (const auto& [name, artifact] : catalog.scope().components())
    plan.components.push_back({name, artifact, source_of(artifact, install_plan)});
  return plan;
}

}  // namespace anyccl::release::bisect
