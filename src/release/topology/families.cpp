#include "release/topology/families.hpp"

#include "release/fatbin/code.hpp"
#include "release/input/text_file.hpp"
#include "release/support/error.hpp"
#include "release/support/regex.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::topology {
namespace {

constexpr std::string_view kTheRockFamilies =
#include "therock_families.inc"
    ;

CiFamily read_ci_family(const TomlTable& table, const FamilyTable& known) {
  if (find_named(known.families, table.name()) == nullptr)
    table.report(Severity::error, "there is no such family" + suggest(table.name(), names_of(known.families)));
  table.expect_keys({"from", "linux", "windows"});
  CiFamily family{table.name(), Event::pull_request, {}};
  const auto event = std::ranges::find(kEventNames, table.text("from").value_or(kEventNames[0]));
  if (event == kEventNames.end()) {
    table.report(Severity::error, "from must be one of " + base::join(kEventNames, ", "), "from");
  } else {
    family.from = static_cast<Event>(event - kEventNames.begin());
  }
  for (const std::string& platform : kPlatforms) {
    if (!table.has(platform)) continue;
    const TomlTable machines = table.table(platform);
    machines.expect_keys({"test_targets", "multi_gpu"});
    family.platforms[platform] = {machines.list("test_targets"), machines.flag("multi_gpu").value_or(false)};
  }
  if (family.platforms.empty()) family.platforms["linux"] = {};
  return family;
}

}  // namespace

std::optional<std::string> FamilyTable::spell(const std::string& typed) const {
  std::string lowered = base::lower_case(typed);
  const std::string processor = fatbin::processor_of(lowered);
  for (const Family& family : families) {
    if (base::lower_case(family.name) == lowered) return family.name;
  }
  const Family* target = find_named(families, processor);
  if (target != nullptr && target->targets == Names{processor} && Regex(R"(^[^:]+(:\w+[+-])+$)").is_found_in(lowered))
    return lowered;
  // TheRock's labels for pull requests have only the first part of a family's name.
  for (const CiFamily& family : ci) {
    if (base::lower_case(family.name).starts_with(lowered + "-")) return family.name;
  }
  return std::nullopt;
}

Names FamilyTable::resolve(const Names& typed) const {
  Names names;
  for (const std::string& name : typed) {
    const std::optional<std::string> spelt = spell(name);
    const std::string hint = spelt ? "" : suggest(name, names_of(families));
    if (!spelt)
      throw_error("there is no GPU family or target '", name, "'",
                  hint.empty() ? "; `anyccl stage families` lists them" : hint);
    add_new(names, {*spelt});
  }
  return names;
}

Names FamilyTable::targets_of(const Names& names) const {
  Names targets;
  for (const std::string& name : names) {
    const Family* family = find_named(families, name);
    add_new(targets, family != nullptr ? family->targets : Names{name});
  }
  return targets;
}

bool FamilyTable::has_integrated_gpu(const std::string& family) const {
  const Names targets = targets_of({family});
  return std::ranges::find_first_of(targets, integrated_targets) != targets.end();
}

Names FamilyTable::built_for(Event event, const std::string& platform) const {
  Names names;
  for (const CiFamily& family : ci) {
    if (family.from <= event && family.platforms.contains(platform)) names.push_back(family.name);
  }
  return names;
}

FamilyTable read_families(const std::string& path, Findings& findings) {
  const TomlTable root = path.empty() ? TomlTable::parse(kTheRockFamilies, "TheRock's families", findings)
                                      : TomlTable::read(path, findings);
  root.expect_version(1);
  root.expect_keys({"version", "integrated", "families", "ci"});
  FamilyTable table;
  // A family's name cannot have an underscore, because that separates the parts of an artifact's name.
  const Regex family_name("^[[:alnum:]][[:alnum:].:+-]*$");
  const Regex target_name("^[[:alnum:]][[:alnum:]_.:+-]*$");
  const TomlTable families = root.table("families");
  for (const std::string& name : families.keys()) table.families.push_back({name, families.list(name)});
  for (const Family& family : table.families) {
    if (!family_name.is_found_in(family.name) || family.name == "generic")
      families.report(Severity::error, "'" + family.name + "' cannot name a family; use letters, digits and -",
                      family.name);
    if (family.targets.empty()) families.report(Severity::error, family.name + " has no targets", family.name);
    for (const std::string& target : family.targets) {
      if (!target_name.is_found_in(target))
        families.report(Severity::error, "'" + target + "' cannot name a target", family.name, target);
    }
  }
  if (table.families.empty()) root.report(Severity::error, "it has no table [families]");
  for (const std::string& target : table.targets_of(names_of(table.families))) {
    if (find_named(table.families, target) == nullptr) table.families.push_back({target, {target}});
  }
  const Names integrated = root.list("integrated");
  for (const std::string& name : integrated) {
    if (find_named(table.families, name) == nullptr)
      root.report(Severity::error, "integrated names '" + name + "', which is no family or target", "integrated", name);
  }
  table.integrated_targets = table.targets_of(integrated);
  for (const TomlTable& row : root.table("ci").tables()) table.ci.push_back(read_ci_family(row, table));
  return table;
}

FamilyTable read_cmake_families(const std::string& path) {
  std::string text = read_text_file(path);
  Regex(R"("[^"\n]*"|#[^\n]*)").replace_in(text, " ");
  FamilyTable table;
  for (const std::string& call : Regex(R"(\btherock_add_amdgpu_target\(([^)]*)\))").captures_in(text)) {
    const Names words = Regex(R"((\S+))").captures_in(call);
    if (words.empty()) continue;
    Names families(std::ranges::find(words, "FAMILY"), words.end());
    families.erase(std::ranges::find(families, "EXCLUDE_TARGET_PROJECTS"), families.end());
    std::erase(families, "FAMILY");
    families.push_back(words[0]);
    for (const std::string& name : families) {
      if (find_named(table.families, name) == nullptr) table.families.push_back({name, {}});
      add_new(std::ranges::find(table.families, name, &Family::name)->targets, {words[0]});
    }
  }
  return table;
}

}  // namespace anyccl::release::topology
