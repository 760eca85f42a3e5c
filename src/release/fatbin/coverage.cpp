#include "release/fatbin/coverage.hpp"

#include <algorithm>
#include <array>

#include "release/fatbin/container.hpp"

namespace anyccl::release::fatbin {
namespace {

bool runs(const Unit& unit, const Gpu& gpu) {
  return std::ranges::any_of(unit.codes, [&](const Code& code) { return gpu.can_run(code); });
}

// Calls `visit(unit, is_covered)` for each unit that has code, except the input of a device link.
template <class Visit>
void for_each_loadable_unit(const Inventory& inventory, const Gpu& gpu, Visit visit) {
  const auto is_input = [](const Unit& unit) { return unit.role == Unit::Role::link_input; };
  for (const Inventory::Part& part : inventory.parts) {
    const bool can_link =
        std::ranges::any_of(part.units, is_input) &&
        std::ranges::all_of(part.units, [&](const Unit& unit) { return !is_input(unit) || runs(unit, gpu); });
    for (const Unit& unit : part.units) {
      if (!is_input(unit) && !unit.codes.empty())
        visit(unit, runs(unit, gpu) || (unit.role == Unit::Role::linked && can_link));
    }
  }
}

}  // namespace

Coverage& Coverage::operator+=(const Coverage& other) {
  for (const auto count : {&Coverage::units, &Coverage::covered, &Coverage::specific, &Coverage::empty})
    this->*count += other.*count;
  return *this;
}

Coverage coverage_of(const Inventory& inventory, const Gpu& gpu) {
  Coverage coverage;
  for_each_loadable_unit(inventory, gpu, [&](const Unit& unit, bool is_covered) {
    ++coverage.units;
    if (is_covered) {
      ++coverage.covered;
    } else if (std::ranges::all_of(unit.codes, is_specialised)) {
      ++coverage.specific;
    } else if (has_only_empty_cubins(unit)) {
      ++coverage.empty;
    }
  });
  return coverage;
}

bool runs_ordinary_unit(const Inventory& inventory, const Gpu& gpu) {
  bool found = false;
  for_each_loadable_unit(inventory, gpu,
                         [&](const Unit& unit, bool is_covered) { found |= is_covered && !unit.is_embedded(); });
  return found;
}

bool needs_link_input(std::span<const Unit> units, const Gpu& gpu) {
  return std::ranges::any_of(units,
                             [&](const Unit& unit) { return unit.role == Unit::Role::linked && !runs(unit, gpu); });
}

const char* name_of(CoverageVerdict verdict) {
  constexpr std::array kNames = {"full", "partial", "none", "unknown", "no-gpu-code"};
  return kNames[static_cast<size_t>(verdict)];
}

CoverageVerdict verdict_of(const Inventory& inventory, const Gpu& gpu) {
  const Coverage coverage = coverage_of(inventory, gpu);
  if (coverage.covered != 0) return coverage.missing() == 0 ? CoverageVerdict::full : CoverageVerdict::partial;
  if (inventory.is_split) return CoverageVerdict::unknown;
  // A file whose units have all been pruned away is not one that never had GPU code.
  if (coverage.units == 0) return inventory.has_units() ? CoverageVerdict::none : CoverageVerdict::no_gpu_code;
  return coverage.empty == coverage.units ? CoverageVerdict::full : CoverageVerdict::none;
}

void FolderCoverage::add(const Inventory& file) {
  const CoverageVerdict verdict = verdict_of(file, gpu_);
  const bool runs_some = coverage_of(file, gpu_).covered != 0;
  has_gpu_code_ |= verdict != CoverageVerdict::no_gpu_code;
  runs_any_ |= runs_some;
  has_partial_ |= verdict == CoverageVerdict::partial;
  has_uncovered_binary_ |= verdict == CoverageVerdict::none && file.is_fat_binary();
  has_split_binary_ |= verdict == CoverageVerdict::unknown;
  runs_kpack_ |= runs_some && file.format == FileFormat::kpack;
}

// A file that is nothing but code for another GPU is no fault, because programs choose among such files by name.
CoverageVerdict FolderCoverage::verdict() const {
  if (has_uncovered_binary_) return CoverageVerdict::none;
  if (has_unreadable_ || (has_split_binary_ && !runs_kpack_)) return CoverageVerdict::unknown;
  if (!runs_any_) return has_gpu_code_ ? CoverageVerdict::none : CoverageVerdict::no_gpu_code;
  return has_partial_ ? CoverageVerdict::partial : CoverageVerdict::full;
}

}  // namespace anyccl::release::fatbin
