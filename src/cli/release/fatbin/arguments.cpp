#include "cli/release/fatbin/commands.hpp"
#include "release/topology/families.hpp"

namespace anyccl::cli {
namespace {

release::topology::FamilyTable read_family_table(const std::string& path) {
  release::Findings findings;
  release::topology::FamilyTable table = release::topology::read_families(path, findings);
  throw_on_findings(findings, release::Severity::error);
  return table;
}

Names targets_named(const release::topology::FamilyTable& table, const std::string& name) {
  return table.targets_of({table.spell(name).value_or(name)});
}

}  // namespace

Names nonempty_list(const Names& given) {
  Names items = items_of(given);
  if (items.empty() && !given.empty()) throw UsageError("a list on the command line is empty");
  return items;
}

Flag GpuArguments::table_flag() { return {"--family-table", "FILE", "The GPU families (default: TheRock's)", &table}; }

std::vector<release::fatbin::GpuFamily> GpuArguments::families() const {
  using release::fatbin::Gpu;
  if (names.empty()) return {};
  const release::topology::FamilyTable known = read_family_table(table);
  std::vector<release::fatbin::GpuFamily> named;
  for (const std::string& name : nonempty_list(names)) {
    Names members = known.spell(name) ? Names() : release::fatbin::members_of_vendor_family(base::lower_case(name));
    if (members.empty()) members = targets_named(known, name);
    try {
      named.push_back({name, std::vector<Gpu>(members.begin(), members.end())});
    } catch (const release::ReleaseError& error) {
      throw UsageError(base::concat(error.what(), ", or a family such as hopper or gfx94X-dcgpu",
                                    release::suggest(name, release::names_of(known.families))));
    }
  }
  return named;
}

Names GpuArguments::targets() const {
  if (names.empty()) return {};
  const release::topology::FamilyTable known = read_family_table(table);
  Names all;
  for (const std::string& name : nonempty_list(names)) release::add_new(all, targets_named(known, name));
  return all;
}

}  // namespace anyccl::cli
