#include "release/fatbin/wrappers.hpp"

#include <map>

namespace anyccl::release::fatbin {

std::optional<uint64_t> target_of(const Elf& elf, const Elf::Relocation& relocation) {
  const auto addend = static_cast<uint64_t>(relocation.r_addend);
  const Elf::Symbol* symbol = relocation.symbol;
  if (symbol == nullptr) return relocation.type() == elf.relative_type() ? elf.offset_of(addend, 1) : std::nullopt;
  if (symbol->section == 0) return std::nullopt;
  if (!elf.is_object()) return elf.offset_of(symbol->st_value + addend, 1);
  const Elf::Section& home = elf.sections()[symbol->section];
  const uint64_t position = symbol->st_value + addend;
  return position < home.bytes.size() ? std::optional(home.sh_offset + position) : std::nullopt;
}

std::vector<Wrapper> read_wrappers(const Elf& elf, std::string_view name) {
  const Elf::Section* section = elf.section_named(name);
  if (section == nullptr) return {};
  std::map<uint64_t, Elf::Relocation> by_position;
  for (const Elf::Relocation& relocation : elf.relocations(section))
    by_position[relocation.r_offset - (elf.is_object() ? 0 : section->sh_addr)] = relocation;
  std::vector<Wrapper> wrappers;
  for (uint64_t at = 0; at < section->bytes.size();) {
    // Linkers may put padding between wrappers.
    if (read<uint64_t>(section->bytes, at, name) == 0) {
      at += sizeof(uint64_t);
      continue;
    }
    Wrapper wrapper{{read<WrapperRecord>(section->bytes, at, name), section->sh_offset + at}};
    if (const auto found = by_position.find(at + offsetof(WrapperRecord, pointer)); found != by_position.end()) {
      wrapper.relocation = found->second;
      wrapper.target = target_of(elf, found->second);
    } else {
      wrapper.target = elf.offset_of(wrapper.pointer, 1);
    }
    wrappers.push_back(wrapper);
    at += sizeof(WrapperRecord);
  }
  return wrappers;
}

}  // namespace anyccl::release::fatbin
