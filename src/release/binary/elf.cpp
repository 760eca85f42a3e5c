#include "release/binary/elf.hpp"

#include <algorithm>

namespace anyccl::release {
namespace {

// This is above any real program's addresses, and small enough that their sums cannot overflow.
constexpr uint64_t kAddressLimit = uint64_t{1} << 56;

template <class Entry>
std::vector<Entry> read_table(Bytes file, uint64_t offset, uint64_t count, uint16_t entry_size, const char* what) {
  if (count == 0) return {};
  if (entry_size != sizeof(Entry) || count > file.size()) throw_error("corrupt: ", what, " has an impossible size");
  const Bytes table = slice(file, offset, count * sizeof(Entry), what);
  std::vector<Entry> entries(count);
  std::memcpy(entries.data(), table.data(), table.size());
  return entries;
}

}  // namespace

Elf::Elf(Bytes file) : file_(file), header_(read<Elf64_Ehdr>(file, 0, "the ELF header")) {
  if (!is_readable_kind(file)) throw_error("only 64-bit little-endian ELF files are supported");
  segments_ = read_table<Elf64_Phdr>(file, header_.e_phoff, header_.e_phnum, header_.e_phentsize, "the segment table");
  read_sections();
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD &&
        (segment.p_vaddr >= kAddressLimit || segment.p_memsz >= kAddressLimit || segment.p_filesz > segment.p_memsz)) {
      throw_error("corrupt: a segment has an impossible address or size");
    }
    if (segment.p_type == PT_LOAD && segment.p_filesz != 0)
      slice(file, segment.p_offset, segment.p_filesz, "a segment");
  }
}

void Elf::read_sections() {
  if (header_.e_shoff == 0) return;
  // A section count or index that is too large for the ELF header is stored in the first section's entry.
  const auto first = read<Elf64_Shdr>(file_, header_.e_shoff, "the section table");
  const auto table =
      read_table<Elf64_Shdr>(file_, header_.e_shoff, header_.e_shnum != 0 ? header_.e_shnum : first.sh_size,
                             header_.e_shentsize, "the section table");
  names_section_ = header_.e_shstrndx == SHN_XINDEX ? first.sh_link : header_.e_shstrndx;
  if (names_section_ >= table.size()) throw_error("corrupt: the section of names is not in the section table");
  const Bytes names =
      slice(file_, table[names_section_].sh_offset, table[names_section_].sh_size, "the sections' names");
  uint64_t total = 0;
  for (const Elf64_Shdr& entry : table) {
    const std::string_view name = text_at(names, entry.sh_name);
    const bool has_bytes = entry.sh_type != SHT_NOBITS && entry.sh_type != SHT_NULL && entry.sh_size != 0;
    const Bytes bytes = has_bytes ? slice(file_, entry.sh_offset, entry.sh_size, name) : Bytes();
    total += bytes.size();
    if (total > file_.size()) throw_error("corrupt: its sections overlap");
    if (entry.sh_addr >= kAddressLimit || entry.sh_size >= kAddressLimit)
      throw_error("corrupt: the section ", name, " has an impossible address or size");
    sections_.push_back({entry, name, sections_.size(), bytes});
  }
  symbols_.resize(sections_.size());
}

const Elf::Section* Elf::section_named(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found != sections_.end() ? &*found : nullptr;
}

const Elf::Section& Elf::linked(const Section& section) const {
  if (section.sh_link >= sections_.size())
    throw_error("corrupt: ", section.name, " refers to a section that is not there");
  return sections_[section.sh_link];
}

const std::vector<Elf::Symbol>& Elf::symbols(const Section& table) const {
  std::vector<Symbol>& symbols = symbols_[table.index];
  if (!symbols.empty() || (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM)) return symbols;
  const Bytes names = linked(table).bytes;
  const auto large_indices = std::ranges::find_if(sections_, [&](const Section& section) {
    return section.sh_type == SHT_SYMTAB_SHNDX && section.sh_link == table.index;
  });
  for (const Located<Elf64_Sym>& entry : entries<Elf64_Sym>(table)) {
    size_t section = entry.st_shndx < SHN_LORESERVE ? entry.st_shndx : 0;
    if (entry.st_shndx == SHN_XINDEX && large_indices != sections_.end())
      section = read<uint32_t>(large_indices->bytes, 4 * symbols.size(), large_indices->name);
    symbols.push_back({entry, text_at(names, entry.st_name), section < sections_.size() ? section : 0});
  }
  return symbols;
}

std::vector<Elf::Relocation> Elf::relocations(const Section* of) const {
  std::vector<Relocation> all;
  for (const Section& table : sections_) {
    // A linked file may still contain the linker's input relocations. They are skipped, as the loader does not read
    // them.
    if (table.sh_type != SHT_RELA || (!is_object() && !table.is_allocated())) continue;
    if (is_object() && table.sh_info >= sections_.size())
      throw_error("corrupt: ", table.name, " applies to no section");
    if (of != nullptr && is_object() && table.sh_info != of->index) continue;
    const std::vector<Symbol>& known = symbols(linked(table));
    for (uint64_t at = 0; at + sizeof(Elf64_Rela) <= table.bytes.size(); at += sizeof(Elf64_Rela)) {
      const Located<Elf64_Rela> entry{read<Elf64_Rela>(table.bytes, at, table.name), table.sh_offset + at};
      if (of != nullptr && !is_object() && entry.r_offset - of->sh_addr >= of->sh_size) continue;
      const uint64_t index = ELF64_R_SYM(entry.r_info);
      if (index != 0 && index >= known.size())
        throw_error("corrupt: ", table.name, " refers to a symbol that is not there");
      all.push_back({entry, &table, index != 0 ? &known[index] : nullptr});
    }
  }
  return all;
}

uint32_t Elf::relative_type() const {
  switch (header_.e_machine) {
    case EM_X86_64:
      return R_X86_64_RELATIVE;
    case EM_AARCH64:
      return R_AARCH64_RELATIVE;
    case EM_PPC64:
      return R_PPC64_RELATIVE;
    default:
      return 0;
  }
}

std::optional<uint64_t> Elf::offset_of(uint64_t address, uint64_t size) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && address >= segment.p_vaddr && size <= segment.p_filesz &&
        address - segment.p_vaddr <= segment.p_filesz - size) {
      return segment.p_offset + (address - segment.p_vaddr);
    }
  }
  return std::nullopt;
}

}  // namespace anyccl::release
