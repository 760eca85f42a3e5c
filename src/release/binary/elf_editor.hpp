#pragma once

#include <map>

#include "release/binary/byte_rope.hpp"
#include "release/binary/elf.hpp"

namespace anyccl::release {

// Shrinks sections of an ELF file, and the file with them, while the addresses of all other code and data stay the
// same. Calls record the edits, and finish() produces the new file.
//
// In an object file the freed bytes are simply cut out, and later offsets are lowered. A linked file takes more steps:
// 1. Only whole pages are cut, because a segment's offset and address must stay equal modulo the page size.
// 2. The loadable segment around each cut becomes two segments, with nothing mapped between them.
// 3. The segment table therefore grows. It stays right behind the ELF header, where strip and patchelf expect it.
// 4. The tables that are in its way, such as notes and hash tables, move into the freed space. Only segments and the
//    dynamic section refer to those, so they are easy to update.
//
// If the segment table cannot grow, the freed space is filled with zeros and the file keeps its size.
class ElfEditor {
 public:
  // In a program with fixed addresses, a section of this name covers the space that the moved tables have left.
  static constexpr std::string_view kVacated = ".vacated";

  struct Piece {
    uint64_t position;  // The offset within the section.
    ByteRope content;
  };

  explicit ElfEditor(const Elf& elf);

  template <class Value>
  void overwrite(uint64_t file_offset, const Value& value) {
    patches_[file_offset] = bytes_of(value);
  }
  // Replaces a section's content. `pieces` must be in ascending order and fit in the section, and the rest of it is
  // freed.
  void replace(const Elf::Section& section, const std::vector<Piece>& pieces);
  // Call this after replace(). It moves the pieces to a new section of this name, and leaves the old section empty.
  void rename_content(const Elf::Section& section, std::string_view name);
  // Removes a section from an object file. Nothing may refer to the section.
  void remove(const Elf::Section& section);

  ByteRope finish() &&;

 private:
  // A range of the original file that gets new content. Zeros fill the rest of it, except for `cut` bytes, which are
  // removed from the file.
  struct EditedRange {
    uint64_t offset;
    uint64_t size;
    ByteRope content;
    uint64_t cut = 0;

    uint64_t room() const { return size - content.size(); }
  };

  uint32_t add_name(std::string_view name);
  uint64_t end_of_free_space(const Elf::Section& section) const;
  bool can_cut(const EditedRange& range) const;
  bool make_room_for_segments(size_t count);
  void move_tables(uint64_t first, uint64_t end, EditedRange& to);
  void sort_sections();
  void split_segment(const EditedRange& range);
  uint64_t new_offset(uint64_t offset) const;
  ByteRope patched(uint64_t first, uint64_t end) const;

  const Elf& elf_;
  uint64_t page_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Phdr> segments_;
  size_t names_section_;
  std::string new_names_;
  std::map<uint64_t, std::string> patches_;
  std::vector<EditedRange> edited_ranges_;
  struct {
    uint64_t first = 0;
    uint64_t end = 0;
    EditedRange* to = nullptr;
  } moved_;  // The tables that had to make way for the longer segment table.
};

}  // namespace anyccl::release
