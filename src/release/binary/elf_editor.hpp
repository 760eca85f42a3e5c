#pragma once

#include <map>

#include "release/binary/elf.hpp"
#include "release/binary/patchwork.hpp"

namespace anyccl::release {

// Makes sections smaller, and the file with them, while every other address stays as it is.
//
// In a linked file, the segment around a freed stretch becomes two with nothing mapped between them. The longer segment
// table stays behind the ELF header, where strip and patchelf expect it. What was in its way, such as notes and hash
// tables, moves into the freed space.
class ElfEditor {
 public:
  // The section that covers where moved tables were, in a program with fixed addresses.
  static constexpr std::string_view kVacated = ".vacated";

  struct Piece {
    uint64_t position;  // Within its section.
    Patchwork content;
  };

  explicit ElfEditor(const Elf& elf);

  template <class Value>
  void overwrite(uint64_t file_offset, const Value& value) {
    patches_[file_offset] = bytes_of(value);
  }
  // `pieces` ascend and fit in the section. The rest of it is freed.
  void replace(const Elf::Section& section, const std::vector<Piece>& pieces);
  // After `replace`: the pieces form a section of this name, and the old one is left with no content.
  void rename_content(const Elf::Section& section, std::string_view name);
  // For one of an object's sections that nothing refers to.
  void remove(const Elf::Section& section);

  Patchwork finish() &&;

 private:
  // Of the file, as it was. Its content is followed by zeros, of which `cut` go.
  struct Stretch {
    uint64_t offset;
    uint64_t size;
    Patchwork content;
    uint64_t cut = 0;

    uint64_t room() const { return size - content.size(); }
  };

  uint32_t add_name(std::string_view name);
  uint64_t end_of_free_space(const Elf::Section& section) const;
  bool can_cut(const Stretch& stretch) const;
  bool make_room_for_segments(size_t count);
  void move_tables(uint64_t first, uint64_t end, Stretch& to);
  void sort_sections();
  void split_segment(const Stretch& stretch);
  uint64_t new_offset(uint64_t offset) const;
  Patchwork patched(uint64_t first, uint64_t end) const;

  const Elf& elf_;
  uint64_t page_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Phdr> segments_;
  size_t names_section_;
  std::string new_names_;
  std::map<uint64_t, std::string> patches_;
  std::vector<Stretch> stretches_;
  struct {
    uint64_t first = 0;
    uint64_t end = 0;
    Stretch* to = nullptr;
  } moved_;  // The tables that were in the way.
};

}  // namespace anyccl::release
