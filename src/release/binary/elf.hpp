#pragma once

#include <elf.h>

#include <optional>
#include <vector>

#include "release/support/bytes.hpp"

namespace anyccl::release {

// An entry of an ELF table, together with its offset in the file.
template <class Entry>
struct Located : Entry {
  uint64_t file_offset;
};

// A 64-bit little-endian ELF file. The constructor checks that its sections and segments lie within the file.
class Elf {
 public:
  struct Section : Elf64_Shdr {
    std::string_view name;
    size_t index;
    Bytes bytes;

    bool is_allocated() const { return (sh_flags & SHF_ALLOC) != 0; }
  };

  struct Symbol : Located<Elf64_Sym> {
    std::string_view name;
    size_t section;  // 0 if the symbol is in no section.

    unsigned type() const { return ELF64_ST_TYPE(st_info); }
  };

  struct Relocation : Located<Elf64_Rela> {
    const Section* table;
    const Symbol* symbol;  // May be null.

    uint32_t type() const { return static_cast<uint32_t>(ELF64_R_TYPE(r_info)); }
  };

  static bool has_magic(Bytes file) { return file.starts_with(ELFMAG); }
  static bool is_readable_kind(Bytes file) { return file.starts_with(ELFMAG "\2\1"); }

  explicit Elf(Bytes file);
  Elf(const Elf&) = delete;
  Elf& operator=(const Elf&) = delete;

  Bytes bytes() const { return file_; }
  const Elf64_Ehdr& header() const { return header_; }
  bool is_object() const { return header_.e_type == ET_REL; }
  const std::vector<Section>& sections() const { return sections_; }
  const std::vector<Elf64_Phdr>& segments() const { return segments_; }
  size_t names_section() const { return names_section_; }
  const Section* section_named(std::string_view name) const;

  // Returns the symbols of a symbol table, which is parsed on first use.
  const std::vector<Symbol>& symbols(const Section& table) const;
  // Returns all relocations, or only those that apply to the section `of`.
  std::vector<Relocation> relocations(const Section* of = nullptr) const;

  // Returns the type of the relocation that adds the load address, or 0 for an unknown processor.
  uint32_t relative_type() const;
  std::optional<uint64_t> offset_of(uint64_t address, uint64_t size) const;

  template <class Entry>
  static std::vector<Located<Entry>> entries(const Section& table) {
    std::vector<Located<Entry>> all;
    all.reserve(table.bytes.size() / sizeof(Entry));
    for (uint64_t at = 0; at + sizeof(Entry) <= table.bytes.size(); at += sizeof(Entry))
      all.push_back({read<Entry>(table.bytes, at, table.name), table.sh_offset + at});
    return all;
  }

 private:
  void read_sections();
  const Section& linked(const Section& section) const;

  Bytes file_;
  Elf64_Ehdr header_;
  size_t names_section_ = 0;
  std::vector<Section> sections_;
  std::vector<Elf64_Phdr> segments_;
  mutable std::vector<std::vector<Symbol>> symbols_;
};

}  // namespace anyccl::release
