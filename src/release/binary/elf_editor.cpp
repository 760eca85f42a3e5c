#include "release/binary/elf_editor.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/align.hpp"

namespace anyccl::release {
namespace {

// A gap between two pieces costs an extra segment and section, so a smaller one is filled with zeros.
constexpr uint64_t kSmallestInnerGap = uint64_t{256} << 10;
constexpr uint64_t kTableAlignment = 16;

bool holds(const Elf64_Phdr& segment, uint64_t offset) {
  return segment.p_type == PT_LOAD && offset >= segment.p_offset && offset - segment.p_offset < segment.p_filesz;
}

// These sections can move, because only segments and the dynamic section refer to their addresses.
bool is_movable(const Elf::Section& section) {
  constexpr std::array<uint32_t, 8> kTypes = {SHT_NOTE,   SHT_HASH,       SHT_GNU_HASH,    SHT_DYNSYM,
                                              SHT_STRTAB, SHT_GNU_versym, SHT_GNU_verneed, SHT_GNU_verdef};
  return section.is_allocated() && (std::ranges::count(kTypes, section.sh_type) != 0 || section.name == ".interp" ||
                                    section.name == ElfEditor::kVacated);
}

bool points_to_movable(const Elf64_Dyn& entry) {
  constexpr std::array<int64_t, 7> kTags = {DT_HASH,   DT_GNU_HASH, DT_SYMTAB, DT_STRTAB,
                                            DT_VERSYM, DT_VERNEED,  DT_VERDEF};
  return std::ranges::count(kTags, entry.d_tag) != 0;
}

template <class Entry>
std::string bytes_of_all(const std::vector<Entry>& entries) {
  std::string bytes;
  for (const Entry& entry : entries) bytes += bytes_of(entry);
  return bytes;
}

}  // namespace

ElfEditor::ElfEditor(const Elf& elf)
    : elf_(elf),
      page_(elf.is_object()                       ? kTableAlignment
            : elf.header().e_machine == EM_X86_64 ? 4096
                                                  : 65536),
      sections_(elf.sections().begin(), elf.sections().end()),
      segments_(elf.segments()),
      names_section_(elf.names_section()) {}

void ElfEditor::replace(const Elf::Section& section, const std::vector<Piece>& pieces) {
  size_t index = section.index;
  EditedRange range{section.sh_offset, 0, {}};
  for (const Piece& piece : pieces) {
    const uint64_t offset = section.sh_offset + piece.position;
    const uint64_t filled = range.offset + range.content.size();
    if (offset < filled || piece.position + piece.content.size() > section.sh_size)
      throw_error("the new content of ", section.name, " does not fit in it");
    if (offset - filled >= kSmallestInnerGap && range.content.size() != 0 && !elf_.is_object()) {
      sections_[index].sh_size = range.content.size();
      range.size = offset - range.offset;
      edited_ranges_.push_back(std::exchange(range, {offset, 0, {}}));
      index = sections_.size();
      Elf64_Shdr& rest = sections_.emplace_back(section);
      rest.sh_offset = offset;
      rest.sh_addr += piece.position;
    } else {
      range.content.add_zeros(offset - filled);
    }
    range.content.add(piece.content);
  }
  sections_[index].sh_size = range.content.size();
  range.size = end_of_free_space(section) - range.offset;
  edited_ranges_.push_back(std::move(range));
}

// The padding after a section is freed with it, so that the next segment begins exactly at a section.
uint64_t ElfEditor::end_of_free_space(const Elf::Section& section) const {
  const uint64_t end = section.sh_offset + section.sh_size;
  const auto segment =
      std::ranges::find_if(segments_, [&](const Elf64_Phdr& s) { return holds(s, section.sh_offset); });
  if (segment == segments_.end()) return end;
  uint64_t next = std::max(end, segment->p_offset + segment->p_filesz);
  for (const Elf::Section& other : elf_.sections()) {
    if (other.sh_offset >= end && !other.bytes.empty()) next = std::min(next, other.sh_offset);
  }
  return next;
}

uint32_t ElfEditor::add_name(std::string_view name) {
  const uint64_t offset = elf_.sections()[elf_.names_section()].sh_size + new_names_.size();
  new_names_.append(name).push_back('\0');
  return static_cast<uint32_t>(offset);
}

void ElfEditor::rename_content(const Elf::Section& section, std::string_view name) {
  Elf64_Shdr content = sections_[section.index];
  content.sh_name = add_name(name);
  sections_[section.index].sh_type = SHT_NOBITS;
  sections_[section.index].sh_size = 0;
  sections_.push_back(content);
}

void ElfEditor::remove(const Elf::Section& section) {
  edited_ranges_.push_back({section.sh_offset, section.bytes.size(), {}});
  // Other sections are referred to by index, so the entry must stay. It becomes an empty one that linkers exclude.
  sections_[section.index] = {.sh_name = 0,
                              .sh_type = SHT_PROGBITS,
                              .sh_flags = SHF_EXCLUDE,
                              .sh_addr = 0,
                              .sh_offset = section.sh_offset,
                              .sh_size = 0,
                              .sh_link = 0,
                              .sh_info = 0,
                              .sh_addralign = 1,
                              .sh_entsize = 0};
}

bool ElfEditor::can_cut(const EditedRange& range) const { return range.room() >= page_; }

bool ElfEditor::make_room_for_segments(size_t count) {
  const uint64_t table = elf_.header().e_phoff;
  const uint64_t first = table + segments_.size() * sizeof(Elf64_Phdr);
  const uint64_t needed = first + count * sizeof(Elf64_Phdr);
  const auto holds_table = [&](const Elf64_Phdr& s) { return holds(s, table) && holds(s, needed - 1); };
  if (std::ranges::none_of(segments_, holds_table)) return false;

  // Extend the range to be moved until it ends on a boundary of both sections and segments.
  uint64_t end = needed;
  bool in_the_way = false;
  for (uint64_t before = 0; std::exchange(before, end) != end;) {
    for (const Elf::Section& section : elf_.sections()) {
      if (section.bytes.empty() || section.sh_offset >= end || section.sh_offset + section.sh_size <= first) continue;
      if (!is_movable(section) || section.sh_offset < first) return false;
      end = std::max(end, section.sh_offset + section.sh_size);
      in_the_way = true;
    }
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD || segment.p_offset < first || segment.p_offset >= end) continue;
      end =
          std::max(end, segment.p_offset + slice(elf_.bytes(), segment.p_offset, segment.p_filesz, "a segment").size());
    }
  }
  if (in_the_way) {
    EditedRange& widest = *std::ranges::max_element(edited_ranges_, {}, &EditedRange::room);
    if (widest.room() < end - first + kTableAlignment + page_) return false;
    move_tables(first, end, widest);
    // Cover the gap with a section. Otherwise patchelf would put the dynamic section there, where the loader cannot
    // write to it.
    if (elf_.header().e_type == ET_EXEC && end > needed) {
      const Elf64_Phdr& segment = *std::ranges::find_if(segments_, holds_table);
      sections_.push_back({add_name(kVacated), SHT_PROGBITS, SHF_ALLOC, segment.p_vaddr + (needed - segment.p_offset),
                           needed, end - needed, 0, 0, 1, 0});
    }
  }
  return true;
}

void ElfEditor::move_tables(uint64_t first, uint64_t end, EditedRange& to) {
  const auto address_of = [&](uint64_t offset) {
    const auto segment = std::ranges::find_if(segments_, [&](const Elf64_Phdr& s) { return holds(s, offset); });
    if (segment == segments_.end()) throw_error("corrupt: a section that is loaded lies in no segment");
    return segment->p_vaddr + (offset - segment->p_offset);
  };
  to.content.add_zeros((first - (to.offset + to.content.size())) % kTableAlignment);
  const uint64_t offset_shift = to.offset + to.content.size() - first;
  const uint64_t old_address = address_of(first);
  const uint64_t address_shift = address_of(first + offset_shift) - old_address;
  const auto moves = [&](uint64_t offset) { return offset >= first && offset < end; };

  for (const Elf::Section& section : elf_.sections()) {
    if (moves(section.sh_offset) && !section.bytes.empty()) {
      sections_[section.index].sh_offset += offset_shift;
      sections_[section.index].sh_addr += address_shift;
    }
    for (const Elf::Symbol& symbol : elf_.symbols(section)) {
      const Elf::Section& home = elf_.sections()[symbol.section];
      if (moves(home.sh_offset) && !home.bytes.empty() && symbol.st_value - home.sh_addr < home.sh_size)
        overwrite(symbol.file_offset + offsetof(Elf64_Sym, st_value), symbol.st_value + address_shift);
    }
    if (section.sh_type != SHT_DYNAMIC) continue;
    for (const Located<Elf64_Dyn>& entry : Elf::entries<Elf64_Dyn>(section)) {
      if (points_to_movable(entry) && entry.d_un.d_ptr - old_address < end - first)
        overwrite(entry.file_offset + offsetof(Elf64_Dyn, d_un), entry.d_un.d_ptr + address_shift);
    }
  }
  for (Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD || !moves(segment.p_offset)) continue;
    segment.p_offset += offset_shift;
    segment.p_vaddr += address_shift;
    segment.p_paddr += address_shift;
  }
  moved_ = {first, end, &to};
}

// Sorts new and moved sections into the table by address. patchelf assumes that the table is in the order of the file,
// and would overwrite a section that is out of order.
void ElfEditor::sort_sections() {
  if (elf_.is_object() || sections_.size() >= SHN_LORESERVE) return;
  std::vector<size_t> order;
  std::vector<size_t> displaced;
  for (size_t i = 0; i < sections_.size(); ++i)
    (i < elf_.sections().size() && sections_[i].sh_addr == elf_.sections()[i].sh_addr ? order : displaced).push_back(i);
  if (displaced.empty()) return;
  for (const size_t index : displaced) {
    const auto comes_later = [&](size_t other) {
      return (sections_[other].sh_flags & SHF_ALLOC) != 0 && sections_[other].sh_addr > sections_[index].sh_addr;
    };
    order.insert(std::find_if(order.begin() + 1, order.end(), comes_later), index);
  }

  std::vector<uint32_t> numbers(order.size());
  std::vector<Elf64_Shdr> sorted;
  for (const size_t index : order) {
    numbers[index] = static_cast<uint32_t>(sorted.size());
    sorted.push_back(sections_[index]);
  }
  const auto renumber = [&](uint32_t& number) { number = number < numbers.size() ? numbers[number] : number; };
  for (Elf64_Shdr& section : sorted) {
    renumber(section.sh_link);
    if (section.sh_type == SHT_RELA || (section.sh_flags & SHF_INFO_LINK) != 0) renumber(section.sh_info);
  }
  for (const Elf::Section& table : elf_.sections()) {
    for (const Elf::Symbol& symbol : elf_.symbols(table)) {
      if (numbers[symbol.section] != symbol.section)
        overwrite(symbol.file_offset + offsetof(Elf64_Sym, st_shndx), static_cast<uint16_t>(numbers[symbol.section]));
    }
  }
  names_section_ = numbers[names_section_];
  sections_ = std::move(sorted);
}

void ElfEditor::split_segment(const EditedRange& range) {
  const auto segment = std::ranges::find_if(segments_, [&](const Elf64_Phdr& s) { return holds(s, range.offset); });
  if (segment == segments_.end()) return;
  const uint64_t skipped = range.offset + range.size - segment->p_offset;
  if (skipped > segment->p_filesz) throw_error("corrupt: a section reaches beyond its segment");
  Elf64_Phdr rest = *segment;
  rest.p_offset += skipped;
  rest.p_vaddr += skipped;
  rest.p_paddr += skipped;
  rest.p_filesz -= skipped;
  rest.p_memsz -= skipped;
  segment->p_filesz = segment->p_memsz = skipped - range.room();
  if (rest.p_memsz != 0) segments_.insert(segment + 1, rest);
}

uint64_t ElfEditor::new_offset(uint64_t offset) const {
  uint64_t cut = 0;
  for (const EditedRange& range : edited_ranges_) cut += range.offset + range.size <= offset ? range.cut : 0;
  return offset - cut;
}

ByteRope ElfEditor::patched(uint64_t first, uint64_t end) const {
  ByteRope result;
  for (auto patch = patches_.lower_bound(first); patch != patches_.end() && patch->first < end; ++patch) {
    if (patch->first < first) continue;  // The new segment table overwrites this patch.
    if (patch->first + patch->second.size() > end) throw_error("corrupt: its tables overlap its GPU code");
    result.add_view(elf_.bytes().substr(first, patch->first - first));
    result.add_own(patch->second);
    first = patch->first + patch->second.size();
  }
  result.add_view(elf_.bytes().substr(first, end - first));
  return result;
}

ByteRope ElfEditor::finish() && {
  std::ranges::sort(edited_ranges_, {}, &EditedRange::offset);
  const auto cuts =
      static_cast<size_t>(std::ranges::count_if(edited_ranges_, [&](const EditedRange& s) { return can_cut(s); }));
  const bool shrinks = cuts != 0 && (elf_.is_object() || make_room_for_segments(cuts));
  sort_sections();
  // The moved tables are copied only now, because sorting the sections has patched the symbols in them.
  if (moved_.to != nullptr) moved_.to->content.add(patched(moved_.first, moved_.end));
  if (shrinks) {
    for (EditedRange& range : edited_ranges_) {
      if (!can_cut(range)) continue;
      range.cut = base::round_down(range.room(), page_);
      split_segment(range);
    }
    for (Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD) segment.p_align = std::min(segment.p_align, page_);
      if (segment.p_type == PT_PHDR) segment.p_filesz = segment.p_memsz = segments_.size() * sizeof(Elf64_Phdr);
    }
  }
  for (Elf64_Phdr& segment : segments_) segment.p_offset = new_offset(segment.p_offset);
  for (Elf64_Shdr& section : sections_) section.sh_offset = new_offset(section.sh_offset);

  // The section table goes to the end, where it usually is.
  Elf64_Ehdr header = elf_.header();
  const uint64_t old_table_end = header.e_shoff + elf_.sections().size() * sizeof(Elf64_Shdr);
  const uint64_t body_end = old_table_end == elf_.bytes().size() ? header.e_shoff : elf_.bytes().size();
  ByteRope tail;
  if (!new_names_.empty()) {
    tail.add_view(elf_.sections()[elf_.names_section()].bytes);
    tail.add_own(new_names_);
    sections_[names_section_].sh_offset = new_offset(body_end);
    sections_[names_section_].sh_size = tail.size();
  }
  header.e_shoff = base::round_up(new_offset(body_end) + tail.size(), alignof(Elf64_Shdr));
  tail.add_zeros(header.e_shoff - new_offset(body_end) - tail.size());
  header.e_shnum = sections_.size() < SHN_LORESERVE ? static_cast<uint16_t>(sections_.size()) : 0;
  sections_[0].sh_size = header.e_shnum == 0 ? sections_.size() : 0;
  tail.add_own(bytes_of_all(sections_));
  if (!segments_.empty()) patches_[header.e_phoff] = bytes_of_all(segments_);
  if (header.e_shstrndx != SHN_XINDEX) header.e_shstrndx = static_cast<uint16_t>(names_section_);
  header.e_phoff = new_offset(header.e_phoff);
  header.e_phnum = static_cast<uint16_t>(segments_.size());
  overwrite(0, header);

  ByteRope file;
  uint64_t done = 0;
  for (const EditedRange& range : edited_ranges_) {
    if (range.offset < done || range.offset + range.size > body_end) throw_error("corrupt: its sections overlap");
    file.add(patched(done, range.offset));
    file.add(range.content);
    file.add_zeros(range.room() - range.cut);
    done = range.offset + range.size;
  }
  file.add(patched(done, body_end));
  file.add(tail);
  return file;
}

}  // namespace anyccl::release
