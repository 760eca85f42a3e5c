#include "release/fatbin/inventory.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "release/binary/archive.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/code_object.hpp"
#include "release/fatbin/container.hpp"
#include "release/fatbin/embedded.hpp"
#include "release/fatbin/kpack.hpp"
#include "release/fatbin/offload_binary.hpp"
#include "release/fatbin/wrappers.hpp"

namespace anyccl::release::fatbin {
namespace {

bool is_run_of_units(const Elf::Section& section) {
  // Once linked, offload binaries stay in a section of the same name, but then host code points into them.
  return section.name == kHipCode || section.name == kCudaCode || section.name == kCudaLinkInput ||
         (section.name == kOffloadCode && !section.is_allocated() && (section.sh_flags & SHF_EXCLUDE) != 0);
}

bool may_embed_code(const Elf::Section& section) {
  constexpr std::array<uint32_t, 4> kTables = {SHT_SYMTAB, SHT_DYNSYM, SHT_STRTAB, SHT_RELA};
  return std::ranges::count(kTables, section.sh_type) == 0 && !section.name.starts_with(".debug_") &&
         !is_run_of_units(section) && !section.name.starts_with(kBundleMagic);
}

// Also searches what belongs to no section, which is everything if the section table has been removed.
void add_embedded_units(const Elf& elf, std::vector<Unit>& units) {
  std::vector<const Elf::Section*> sections;
  for (const Elf::Section& section : elf.sections()) {
    if (!section.bytes.empty()) sections.push_back(&section);
  }
  std::ranges::sort(sections, {}, &Elf::Section::sh_offset);
  EmbeddedCodeFinder finder(units);
  uint64_t done = 0;
  for (const Elf::Section* section : sections) {
    if (section->sh_offset > done) finder.search(elf.bytes().substr(done, section->sh_offset - done));
    if (may_embed_code(*section)) finder.search(section->bytes, section->name);
    done = std::max(done, section->sh_offset + section->sh_size);
  }
  finder.search(elf.bytes().substr(done));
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

// Adds a file, or a member of a static archive.
void add_part(Inventory& inventory, const std::string& name, Bytes bytes, const MappedFile* source) {
  std::vector<Unit>& units = inventory.parts.emplace_back(Inventory::Part{name, {}}).units;
  switch (format_of(bytes)) {
    case FileFormat::elf: {
      const Elf elf(bytes);
      inventory.is_split |= elf.section_named(kKpackMarker) != nullptr;
      units = read_units(elf, source);
      return add_embedded_units(elf, units);
    }
    case FileFormat::bundle:
    case FileFormat::container:
    case FileFormat::offload:
      units = read_units(bytes, source);
      return;
    case FileFormat::cubin:
    case FileFormat::hsaco:
      return units.push_back(read_code_object(bytes));
    case FileFormat::ptx:
      return units.push_back(read_ptx(bytes));
    default:
      return EmbeddedCodeFinder(units).search(bytes);
  }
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
    } else if (is_offload_binary(rest)) {
      at += units.emplace_back(read_offload_binaries(rest)).bytes.size();
    } else if (rest.front() == '\0') {
      at = bytes.find_first_not_of('\0', at);
    } else {
      throw_error("corrupt: at offset ", at, " there is neither an AMD bundle nor an NVIDIA container");
    }
  }
  return units;
}

std::vector<Unit> read_units(const Elf& elf, const MappedFile* source) {
  std::vector<Unit> units;
  Unit bundled{UnitFormat::bundled_sections};
  for (const Elf::Section& section : elf.sections()) {
    if (is_run_of_units(section)) {
      for (Unit& unit : with_context(section.name, [&] { return read_units(section.bytes, source); })) {
        unit.section = section.index;
        units.push_back(std::move(unit));
      }
    } else if (section.name.starts_with(kBundleMagic)) {
      // An object with relocatable device code has a section for each architecture. A code's `offset` is then the index
      // of its section.
      if (const std::optional<Code> code = code_for_id(section.name.substr(kBundleMagic.size())))
        bundled.codes.push_back({CodeKind::bitcode, code->architecture, section.index, section.bytes.size()});
    }
  }
  if (!bundled.codes.empty()) units.push_back(std::move(bundled));
  if (elf.section_named(kCudaLinkInput) != nullptr) mark_device_links(elf, units);
  return units;
}

const char* name_of(FileFormat format) {
  constexpr std::array kNames = {"elf",     "archive", "kpack", "bundle", "container",
                                 "offload", "cubin",   "hsaco", "ptx",    "other"};
  return kNames[static_cast<size_t>(format)];
}

FileFormat format_of(Bytes file) {
  if (is_code_object(file))
    return read<Elf64_Ehdr>(file, 0, "the ELF header").e_machine == EM_CUDA ? FileFormat::cubin : FileFormat::hsaco;
  if (Elf::is_readable_kind(file)) return FileFormat::elf;
  if (is_archive(file) && !is_thin_archive(file)) return FileFormat::archive;
  if (Kpack::has_magic(file)) return FileFormat::kpack;
  if (is_bundle(file)) return FileFormat::bundle;
  if (is_container(file)) return FileFormat::container;
  if (is_offload_binary(file)) return FileFormat::offload;
  return is_ptx(file) ? FileFormat::ptx : FileFormat::other;
}

bool Inventory::has_units() const {
  return std::ranges::any_of(parts, [](const Part& part) { return !part.units.empty(); });
}

bool Inventory::is_fat_binary() const {
  return (format == FileFormat::elf || format == FileFormat::archive) &&
         std::ranges::any_of(parts,
                             [](const Part& part) { return !std::ranges::all_of(part.units, &Unit::is_embedded); });
}

Inventory take_inventory(Bytes file, const MappedFile* source) {
  Inventory inventory{format_of(file), {}};
  if (inventory.format == FileFormat::archive) {
    for (const ArchiveMember& member : read_archive(file)) {
      if (!member.name.empty())
        with_context(member.name, [&] { add_part(inventory, member.name, member.content, source); });
    }
  } else if (inventory.format == FileFormat::kpack) {
    const Kpack kpack(file);
    for (const auto& [key, codes] : kpack.contents())
      inventory.parts.push_back({key, {{UnitFormat::kpack, {}, codes}}});
  } else {
    add_part(inventory, "", file, source);
  }
  return inventory;
}

Inventory take_inventory_of_binary(const MappedFile& file) {
  Inventory inventory = take_inventory(file.bytes(), &file);
  if (inventory.format != FileFormat::other || inventory.has_units()) return inventory;
  if (is_thin_archive(file.bytes())) throw_error("a thin archive holds only names; give its members instead");
  throw_error(Elf::has_magic(file.bytes()) ? "only 64-bit little-endian ELF files are supported"
                                           : "not an ELF file, a static archive, a wheel or a file of GPU code",
              ", and no GPU code is embedded in it");
}

}  // namespace anyccl::release::fatbin
