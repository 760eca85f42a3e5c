#include "release/fatbin/inventory.hpp"

#include <algorithm>
#include <set>

#include "release/binary/archive.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/container.hpp"
#include "release/fatbin/kpack.hpp"
#include "release/fatbin/wrappers.hpp"

namespace anyccl::release::fatbin {
namespace {

bool runs(const Unit& unit, const Gpu& gpu) {
  return std::ranges::any_of(unit.codes, [&](const Code& code) { return gpu.can_run(code); });
}

void mark_device_links(const Elf& elf, std::vector<Unit>& units) {
  std::set<uint64_t> linked;
  for (const Wrapper& wrapper : read_wrappers(elf, kCudaWrappers)) {
    if (wrapper.version == WrapperRecord::kDeviceLinkedVersion && wrapper.target) linked.insert(*wrapper.target);
  }
  // If no device link has been made yet, its input is the only code, and counts as ordinary units.
  if (linked.empty() || elf.is_object()) return;
  for (Unit& unit : units) {
    if (elf.sections()[unit.section].name == kCudaLinkInput) unit.role = Unit::Role::link_input;
    if (linked.contains(static_cast<uint64_t>(unit.bytes.data() - elf.bytes().data()))) unit.role = Unit::Role::linked;
  }
}

void add_elf(Inventory& inventory, std::string name, Bytes file, const MappedFile* source) {
  const Elf elf(file);
  inventory.is_split |= elf.section_named(kKpackMarker) != nullptr;
  inventory.parts.push_back({std::move(name), read_units(elf, source)});
}

}  // namespace

std::vector<Unit> read_units(Bytes bytes, const MappedFile* source) {
  std::vector<Unit> units;
  for (size_t at = 0; at < bytes.size();) {
    const Bytes rest = bytes.substr(at);
    // Test for a container first, because that test can avoid a page fault and the others cannot.
    if (is_container(rest, source)) {
      at += units.emplace_back(read_container(rest, source)).bytes.size();
    } else if (is_bundle(rest)) {
      at += units.emplace_back(read_bundle(rest)).bytes.size();
    } else if (rest.front() == '\0') {
      at = bytes.find_first_not_of('\0', at);
    } else {
      throw_error("corrupt: at offset ", at, " there is neither an AMD bundle nor an NVIDIA container");
    }
  }
  return units;
}

std::vector<Unit> read_units(const Elf& elf, const MappedFile* source) {
  if (elf.sections().empty()) throw_error("it has no section table, through which GPU code is found");
  std::vector<Unit> units;
  Unit bundled{UnitFormat::bundled_sections};
  for (const Elf::Section& section : elf.sections()) {
    if (section.name == kHipCode || section.name == kCudaCode || section.name == kCudaLinkInput) {
      for (Unit& unit : with_context(section.name, [&] { return read_units(section.bytes, source); })) {
        unit.section = section.index;
        units.push_back(std::move(unit));
      }
    } else if (section.name.starts_with(kBundleMagic)) {
      // An object with relocatable device code has a section for each architecture. A code's `offset` is then the index
      // of its section.
      if (const std::optional<Code> code = code_for_id(section.name.substr(kBundleMagic.size())))
        bundled.codes.push_back({CodeKind::bitcode, code->architecture, section.index, section.bytes.size()});
    } else if (section.name == ".llvm.offloading" && elf.is_object()) {
      throw_error("its GPU code is in the format of clang's new offload driver, which is not supported; link it first");
    }
  }
  if (!bundled.codes.empty()) units.push_back(std::move(bundled));
  if (elf.section_named(kCudaLinkInput) != nullptr) mark_device_links(elf, units);
  return units;
}

Inventory take_inventory(Bytes file, const MappedFile* source) {
  Inventory inventory;
  if (Elf::has_magic(file)) {
    inventory.format = "elf";
    add_elf(inventory, "", file, source);
  } else if (is_archive(file)) {
    inventory.format = "archive";
    for (const ArchiveMember& member : read_archive(file)) {
      if (!member.name.empty() && Elf::has_magic(member.content))
        with_context(member.name, [&] { add_elf(inventory, member.name, member.content, source); });
    }
  } else if (Kpack::has_magic(file)) {
    inventory.format = "kpack";
    const Kpack kpack(file);
    for (const auto& [key, codes] : kpack.contents())
      inventory.parts.push_back({key, {{UnitFormat::kpack, {}, codes}}});
  } else if (is_bundle(file) || is_container(file)) {
    inventory.format = is_bundle(file) ? "bundle" : "container";
    inventory.parts.push_back({"", read_units(file, source)});
  } else {
    throw_error("not an ELF file, a static archive, a .kpack, an AMD bundle or an NVIDIA container");
  }
  return inventory;
}

bool needs_link_input(std::span<const Unit> units, const Gpu& gpu) {
  return std::ranges::any_of(units,
                             [&](const Unit& unit) { return unit.role == Unit::Role::linked && !runs(unit, gpu); });
}

Coverage coverage_of(std::span<const Unit> units, const Gpu& gpu) {
  const auto is_input = [](const Unit& unit) { return unit.role == Unit::Role::link_input; };
  const bool can_link = std::ranges::any_of(units, is_input) && std::ranges::all_of(units, [&](const Unit& unit) {
                          return !is_input(unit) || runs(unit, gpu);
                        });
  Coverage coverage;
  for (const Unit& unit : units) {
    if (is_input(unit) || unit.codes.empty()) continue;
    ++coverage.units;
    if (runs(unit, gpu) || (unit.role == Unit::Role::linked && can_link)) {
      ++coverage.covered;
    } else if (std::ranges::all_of(unit.codes, is_specialised)) {
      ++coverage.optional;
    }
  }
  return coverage;
}

Coverage coverage_of(const Inventory& inventory, const Gpu& gpu) {
  Coverage total;
  for (const Inventory::Part& part : inventory.parts) {
    const Coverage own = coverage_of(part.units, gpu);
    total.units += own.units;
    total.covered += own.covered;
    total.optional += own.optional;
  }
  return total;
}

}  // namespace anyccl::release::fatbin
