#include "cli/release/bisect/plan.hpp"

#include "cli/release/commands.hpp"
#include "cli/release/json_report.hpp"
#include "release/bisect/outcome_names.hpp"
#include "release/bisect/plan.hpp"

namespace anyccl::cli {
namespace {

namespace bisect = release::bisect;
using base::concat;

Json json_of_plan(const bisect::SearchPlan& plan) {
  std::vector<Json> commits;
  for (size_t position = 0; position < plan.commits.size(); ++position) {
    const auto& [contents, gap, is_built_here] = plan.commits[position];
    const bisect::Commit& commit = plan.range.commits[position];
    commits.push_back(Json::object({{"commit", commit.id},
                                    {"subject", commit.subject},
                                    {"build", gap             ? key_of(gap->kind)
                                              : is_built_here ? "local"
                                                              : "prebuilt"},
                                    {"reason", gap ? Json(gap->reason) : Json()},
                                    {"location", text_or_null(contents.location)},
                                    {"run", text_or_null(contents.run)},
                                    {"artifacts", contents.artifacts},
                                    {"archives", contents.archives},
                                    {"bytes", contents.bytes}}));
  }
  std::vector<Json> components;
  components.reserve(plan.components.size());
  for (const auto& [name, artifact, source] : plan.components)
    components.push_back(Json::object({{"name", name}, {"artifact", artifact}, {"from", source}}));
  const Json base = !plan.base ? Json()
                               : Json::object({{"location", plan.base->location},
                                               {"artifacts", plan.base->artifacts},
                                               {"archives", plan.base->archives},
                                               {"bytes", plan.base->bytes}});
  return Json::object({{"commits", commits},
                       {"base", base},
                       {"components", components},
                       {"families", plan.families},
                       {"downstream", plan.downstream},
                       {"runs", plan.runs},
                       {"bytes", plan.bytes},
                       {"problems", plan.problems},
                       {"notes", plan.range.notes}});
}

// Describes a commit's build, and how it differs from the `usual` artifacts that most builds hold.
std::string describe_planned(const bisect::SearchPlan::Entry& entry, const Names& usual) {
  if (entry.gap) return describe(*entry.gap);
  if (entry.is_built_here) return "no build: --build makes it";
  std::string text =
      concat(entry.contents.run.empty() ? "" : "run " + entry.contents.run + ", ", size_text(entry.contents.bytes));
  for (const std::string& name : entry.contents.artifacts) text += release::has(usual, name) ? "" : " +" + name;
  for (const std::string& name : usual) text += release::has(entry.contents.artifacts, name) ? "" : " -" + name;
  return text;
}

void print_plan_text(const bisect::SearchPlan& plan) {
  std::map<Names, size_t> holders;
  size_t built = 0;
  for (const bisect::SearchPlan::Entry& entry : plan.commits) {
    if (entry.gap || entry.is_built_here) continue;
    ++holders[entry.contents.artifacts];
    ++built;
  }
  const auto most = std::ranges::max_element(holders, {}, [](const auto& entry) { return entry.second; });
  const Names usual = most != holders.end() ? most->first : Names();
  for (size_t position = 0; position < plan.commits.size(); ++position) {
    const bisect::Commit& commit = plan.range.commits[position];
    print_line(fmt::format("{:>4}  {:<10}  {}{}", position, release::git::short_id(commit.id),
                           commit.subject.empty() ? "" : column(commit.subject, 40) + "  ",
                           describe_planned(plan.commits[position], usual)));
  }
  print_line("");
  for (const std::string& note : plan.range.notes) print_line(note);
  print_line(concat(built, " of ", plan.commits.size(), " have a build",
                    plan.families.empty() ? "" : " for " + base::join(plan.families, ", "),
                    usual.empty() ? "." : ", which holds " + base::join(usual, ", ") + "."));
  if (plan.base) {
    print_line(concat("The base, ", plan.base->location, ", adds ", size_text(plan.base->bytes),
                      plan.base->artifacts.empty() ? "" : ": ", base::join(plan.base->artifacts, ", "), "."));
  }
  for (const auto& [name, artifact, source] : plan.components) {
    print_line(concat(name, name == artifact ? "" : ", in the artifact " + artifact + ",",
                      source == "missing"   ? " is missing."
                      : source == "unknown" ? " cannot be told from the names of the files."
                                            : " comes from the " + source + "."));
  }
  if (!plan.downstream.empty())
    print_line("Downstream of what each build replaces: " + base::join(plan.downstream, ", ") + ".");
  print_line(concat("A plain search takes up to ", counted(plan.runs, "run"), ", and their builds are about ",
                    size_text(plan.bytes), "."));
}

}  // namespace

int print_plan(const bisect::BisectSettings& settings, bool json, release::Reporter& reporter) {
  const bisect::SearchPlan plan = bisect::make_plan(settings, reporter);
  json ? print_json_report(json_of_plan(plan)) : print_plan_text(plan);
  std::fflush(stdout);
  for (const std::string& problem : plan.problems) reporter.warn(problem);
  return plan.problems.empty() ? kSuccess : kFailure;
}

}  // namespace anyccl::cli
