#include "release/bisect/plan.hpp"

#include <bit>

#include "release/support/parallel.hpp"

namespace anyccl::release::bisect {
namespace {

Plan::Holding holding_of(const std::string& location, const Parts& parts) {
  Plan::Holding holding{location, "", artifacts_in(parts), {}};
  for (const Part& part : parts) {
    if (!part.store) continue;
    holding.archives.push_back(part.file.name);
    // An index page tells no exact size.
    holding.bytes +=
        (part.file.size ? part.file : part.store->find(part.file.name).value_or(part.file)).size.value_or(0);
  }
  return holding;
}

Plan::Entry plan_commit(Catalog& catalog, size_t position) try {
  const Recipe& recipe = catalog.recipe(position);
  Plan::Entry entry{holding_of(recipe.own.location, recipe.own.parts), std::nullopt, recipe.is_built_here};
  entry.holding.artifacts = recipe.replaced;
  if (recipe.own.run) entry.holding.run = recipe.own.run->id;
  return entry;
} catch (const Missing& missing) {
  return {{}, missing.gap()};
} catch (const store::Unreachable& error) {
  return {{}, Gap{Gap::Kind::not_fetched, error.what()}};
}

const char* source_of(const std::string& artifact, const Recipe& recipe) {
  if (has(recipe.replaced, artifact)) return "builds";
  if (recipe.is_rebuilt && has(recipe.downstream, artifact)) return "rebuild";
  if (has(artifacts_in(recipe.base), artifact)) return "base";
  if (recipe.is_rebuilt) return "rebuild";
  return !recipe.is_built_here && are_all_artifacts(recipe.own.parts) && are_all_artifacts(recipe.base) ? "missing"
                                                                                                        : "unknown";
}

}  // namespace

Plan make_plan(const Settings& settings, Reporter& reporter) {
  constexpr size_t kConnections = 8;
  Plan plan{open_range(settings, reporter)};
  Catalog catalog(settings.builds, plan.range, reporter);
  plan.problems = catalog.lacks();
  plan.families = catalog.scope().families();
  plan.commits.resize(plan.range.commits.size());
  for_each_on_threads(plan.commits.size(), kConnections, [&](size_t i) { plan.commits[i] = plan_commit(catalog, i); });

  size_t testable = 0;
  size_t newest = 0;
  for (size_t position = 0; position < plan.commits.size(); ++position) {
    if (plan.commits[position].gap) continue;
    ++testable;
    newest = position;
    plan.bytes += plan.commits[position].holding.bytes;
  }
  if (testable < 2) plan.problems.emplace_back("a search needs at least two commits with a build");
  if (testable == 0) return plan;
  plan.runs = testable < 2 ? 1 : 2 + std::bit_width(testable - 2);
  plan.bytes = plan.bytes / testable * plan.runs;
  const Recipe& recipe = catalog.recipe(newest);
  if (const std::optional<Build>& base = catalog.base()) {
    plan.base = holding_of(base->location, recipe.base);
    plan.bytes += plan.base->bytes;
    if (!recipe.replaced.empty()) plan.downstream = catalog.scope().downstream_of(recipe.replaced).value_or(Names());
  }
  if (recipe.is_rebuilt) plan.downstream = recipe.downstream;
  for (const auto& [name, artifact] : catalog.scope().components())
    plan.components.push_back({name, artifact, source_of(artifact, recipe)});
  return plan;
}

}  // namespace anyccl::release::bisect
