#include "release/fatbin/compare/image.hpp"

#include <algorithm>
#include <array>

#include "base/align.hpp"
#include "release/binary/elf_editor.hpp"
#include "release/fatbin/compare/instruction.hpp"
#include "release/fatbin/compare/names.hpp"
#include "release/fatbin/wrappers.hpp"

namespace anyccl::release::fatbin {
namespace {

using Role = MappedRange::Role;

constexpr uint32_t kPackedRelocations = 19;  // SHT_RELR
// The space left between the sections of an object file, so that no address is near two of them.
constexpr uint64_t kObjectSpacing = uint64_t{1} << 20;
constexpr uint64_t kLongestStub = 32;

Role role_of(const Elf::Section& section) {
  constexpr std::array kDevice = {kHipCode,      kHipWrappers, kCudaCode,     kCudaLinkInput,
                                  kCudaWrappers, kKpackMarker, kCudaModuleIds};
  constexpr std::array<uint32_t, 6> kContent = {SHT_PROGBITS,   SHT_NOBITS,        SHT_INIT_ARRAY,
                                                SHT_FINI_ARRAY, SHT_PREINIT_ARRAY, SHT_X86_64_UNWIND};
  const std::string_view name = section.name;
  if (std::ranges::count(kDevice, name) != 0 || name.starts_with(".nvHR")) return Role::device;
  if (std::ranges::count(kContent, section.sh_type) == 0 || name == ".eh_frame_hdr" || name == ".relro_padding" ||
      name == ElfEditor::kVacated)
    return Role::linker;
  if (name == ".plt" || name == ".iplt" || name.starts_with(".plt.")) return Role::stubs;
  if (name == ".got" || name == ".got.plt") return Role::slots;
  if (name == ".eh_frame" || name.starts_with(".gcc_except_table")) return Role::unwinding;
  if ((section.sh_flags & SHF_EXECINSTR) != 0) return Role::code;
  return (section.sh_flags & SHF_WRITE) != 0 ? Role::data : Role::constants;
}

std::string hex_offset(uint64_t offset) {
  const std::string digits = base::hex(offset);
  return "0x" + digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1));
}

}  // namespace

Image::Image(const Elf& elf) : elf_(elf) {
  read_regions();
  read_pointers();
  for (const Elf::Section& section : elf.sections()) {
    if (section.sh_type == kPackedRelocations) read_packed_pointers(section);
    if (section.sh_type == SHT_STRTAB && section.is_allocated()) read_dynamic_strings(section);
  }
  for (const Elf::Section& section : elf.sections()) read_symbols(section);
  for (const ExternalSymbol& symbol : external_symbols_) dynamic_strings_.erase(without_hashes(symbol.name));
  std::ranges::sort(external_symbols_, {},
                    [](const ExternalSymbol& symbol) { return std::tie(symbol.description, symbol.address); });
  if (!elf.is_object()) read_unwound_functions();
}

void Image::read_regions() {
  std::map<std::string, size_t> seen;
  uint64_t free_address = kObjectSpacing;
  regions_.reserve(elf_.sections().size());
  for (const Elf::Section& section : elf_.sections()) {
    const uint64_t address = section_addresses_.emplace_back(elf_.is_object() ? free_address : section.sh_addr);
    free_address += base::round_up(section.sh_size, kObjectSpacing) + kObjectSpacing;
    if (!section.is_allocated()) continue;
    std::string name = without_hashes(section.name);
    if (const size_t before = seen[name]++; before != 0) name += base::concat(" (", before + 1, ")");
    const MappedRange& region =
        regions_.emplace_back(MappedRange{name, role_of(section), address, section.sh_size, section.bytes});
    by_name_[name] = &region;
    // Zeroed thread-local data shares its addresses with what follows it.
    const bool takes_no_room = (section.sh_flags & SHF_TLS) != 0 && section.sh_type == SHT_NOBITS && !elf_.is_object();
    if (!takes_no_room && (region.size != 0 || !by_address_.contains(address))) by_address_[address] = &region;
  }
}

void Image::read_dynamic_strings(const Elf::Section& table) {
  for (const std::string& text : base::split(table.bytes, '\0')) dynamic_strings_.insert(without_hashes(text));
  // The first version is named after the soname, or else after the linker's output path, which must not count as a
  // difference.
  const Elf::Section* versions = elf_.section_named(".gnu.version_d");
  if (versions != nullptr && !versions->bytes.empty()) {
    const auto first = read<Elf64_Verdef>(versions->bytes, 0, versions->name);
    const auto name = read<Elf64_Verdaux>(versions->bytes, first.vd_aux, versions->name);
    dynamic_strings_.erase(without_hashes(text_at(table.bytes, name.vda_name)));
  }
  const Elf::Section* dynamic = elf_.section_named(".dynamic");
  if (dynamic == nullptr) return;
  std::string needed = "the order of needed libraries:";
  for (const Located<Elf64_Dyn>& entry : Elf::entries<Elf64_Dyn>(*dynamic)) {
    const uint64_t value = entry.d_un.d_val;
    if (entry.d_tag == DT_SONAME) dynamic_strings_.emplace(text_at(table.bytes, value));
    if (entry.d_tag == DT_NEEDED) needed.append(" ").append(text_at(table.bytes, value));
    if (entry.d_tag == DT_RPATH) dynamic_strings_.insert("DT_RPATH");
    if (entry.d_tag == DT_FLAGS) dynamic_strings_.insert("DT_FLAGS " + hex_offset(value));
    if (entry.d_tag == DT_FLAGS_1) dynamic_strings_.insert("DT_FLAGS_1 " + hex_offset(value));
    if (entry.d_tag == DT_INIT) external_symbols_.push_back({"DT_INIT", "DT_INIT", value});
    if (entry.d_tag == DT_FINI) external_symbols_.push_back({"DT_FINI", "DT_FINI", value});
  }
  dynamic_strings_.insert(needed);
  for (const Elf64_Phdr& segment : elf_.segments()) {
    if (segment.p_type == PT_GNU_STACK && (segment.p_flags & PF_X) != 0) dynamic_strings_.insert("an executable stack");
  }
}

uint64_t Image::address_of(const Elf::Symbol& symbol) const {
  return symbol.st_value + (elf_.is_object() ? section_addresses_[symbol.section] : 0);
}

void Image::read_pointers() {
  for (const Elf::Relocation& relocation : elf_.relocations()) {
    const uint32_t type = relocation.type();
    const Elf::Symbol* symbol = relocation.symbol;
    const auto addend = static_cast<uint64_t>(relocation.r_addend);
    uint64_t address = relocation.r_offset;
    Pointer pointer{type};
    bool in_code = false;
    if (elf_.is_object()) {
      const Elf::Section& home = elf_.sections()[relocation.table->sh_info];
      if (!home.is_allocated()) continue;
      address += section_addresses_[home.index];
      in_code = (home.sh_flags & SHF_EXECINSTR) != 0;
      pointer.size = type == R_X86_64_64 ? 8 : 1;  // Other sizes count as 1, so their remaining bytes are compared too.
    }
    if (type == R_X86_64_RELATIVE || type == R_X86_64_IRELATIVE) {
      pointer.target = addend;
    } else if (elf_.is_object() && symbol != nullptr && symbol->section != 0 &&
               ELF64_ST_BIND(symbol->st_info) == STB_LOCAL) {
      // A PC-relative offset in code counts from the end of its 4-byte field.
      pointer.target = address_of(*symbol) + addend + (in_code && type == R_X86_64_PC32 ? 4 : 0);
    } else {
      pointer.symbol = symbol != nullptr ? without_hashes(symbol->name) : "";
      pointer.addend = relocation.r_addend;
    }
    if (type != R_X86_64_NONE) pointers_[address] = std::move(pointer);
  }
}

// Reads a SHT_RELR section. An even word is an address to relocate. An odd word is a bitmap of the next 63 words.
void Image::read_packed_pointers(const Elf::Section& table) {
  const auto add = [&](uint64_t address) {
    pointers_[address] = {.type = R_X86_64_RELATIVE,
                          .target = read<uint64_t>(bytes_from(address), 0, "a relocated word")};
  };
  uint64_t next = 0;
  for (uint64_t at = 0; at + 8 <= table.bytes.size(); at += 8) {
    const auto word = read<uint64_t>(table.bytes, at, table.name);
    if (word % 2 == 0) {
      add(word);
      next = word + 8;
      continue;
    }
    for (unsigned bit = 1; bit < 64; ++bit, next += 8) {
      if ((word >> bit & 1) != 0) add(next);
    }
  }
}

void Image::read_symbols(const Elf::Section& table) {
  const bool is_seen_outside = table.sh_type == (elf_.is_object() ? SHT_SYMTAB : SHT_DYNSYM);
  for (const Elf::Symbol& symbol : elf_.symbols(table)) {
    const bool has_address = symbol.section != 0 && (symbol.type() != STT_TLS || elf_.is_object());
    const MappedRange* region = has_address ? region_at(address_of(symbol)) : nullptr;
    if (region != nullptr && region->is_host_content() && symbol.st_size != 0 && !symbol.name.starts_with(".L") &&
        symbol.st_size <= region->address + region->size - address_of(symbol)) {
      const SymbolRange named{symbol.name, address_of(symbol), symbol.st_size, region->role == Role::code};
      // If several symbols have this address, always choose the same one.
      SymbolRange& entry = named_.try_emplace(named.address, named).first->second;
      if (named.name < entry.name) entry = named;
    }
    if (!is_seen_outside || ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) continue;
    if (symbol.section != 0 && role_of(elf_.sections()[symbol.section]) == Role::device) {
      dynamic_strings_.erase(without_hashes(symbol.name));
      continue;
    }
    const bool is_defined = symbol.st_shndx != SHN_UNDEF;
    const bool is_data = is_defined && symbol.type() != STT_FUNC && !may_hold_hash(symbol.name);
    const uint64_t size = is_data ? symbol.st_size : 0;
    external_symbols_.push_back(
        {base::concat(without_hashes(symbol.name), " ", +symbol.st_info, " ", +symbol.st_other, " ", is_defined, " ",
                      is_defined && symbol.type() == STT_TLS ? symbol.st_value : 0, " ", size),
         symbol.name, has_address ? std::optional(address_of(symbol)) : std::nullopt});
  }
}

// Finds functions through the unwind tables, which even a stripped file has. Compilers for x86-64 store a function's
// start as a 32-bit offset from the field itself. An entry in any other form points to no code, and is skipped.
void Image::read_unwound_functions() {
  const MappedRange* frames = region_named(".eh_frame");
  struct Frame {
    uint32_t length;
    uint32_t common_part;  // 0 if this entry is a CIE, which describes no function.
    int32_t start;
    uint32_t size;
  };
  for (uint64_t at = 0; frames != nullptr && at + sizeof(Frame) <= frames->bytes.size();) {
    const auto frame = read<Frame>(frames->bytes, at, frames->name);
    const uint64_t start = frames->address + at + offsetof(Frame, start) + static_cast<uint64_t>(int64_t{frame.start});
    const MappedRange* region = frame.length != 0 && frame.common_part != 0 ? region_at(start) : nullptr;
    if (region != nullptr && region->role == Role::code && frame.size <= region->address + region->size - start)
      named_.try_emplace(start, SymbolRange{"", start, frame.size, true});
    at += sizeof frame.length + frame.length;
  }
}

const MappedRange* Image::region_named(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

const MappedRange* Image::region_at(uint64_t address) const {
  const auto next = by_address_.upper_bound(address);
  return next != by_address_.begin() && std::prev(next)->second->holds(address) ? std::prev(next)->second : nullptr;
}

std::vector<const MappedRange*> Image::regions_around(uint64_t address) const {
  std::vector<const MappedRange*> regions;
  auto entry = by_address_.upper_bound(address);
  if (entry != by_address_.end()) regions.push_back(entry->second);
  for (int i = 0; i < 2 && entry != by_address_.begin(); ++i) regions.push_back((--entry)->second);
  return regions;
}

bool Image::may_be_address(uint64_t number) const {
  constexpr uint64_t kMargin = 4096;
  return has_fixed_addresses() && std::ranges::any_of(regions_around(number), [&](const MappedRange* near) {
           return number - near->address + kMargin < near->size + 2 * kMargin;
         });
}

Bytes Image::bytes_from(uint64_t address) const {
  const MappedRange* region = region_at(address);
  return region != nullptr && !region->bytes.empty() ? region->bytes.substr(address - region->address) : Bytes();
}

const Pointer* Image::pointer_at(uint64_t address) const {
  const auto found = pointers_.find(address);
  return found != pointers_.end() ? &found->second : nullptr;
}

const SymbolRange* Image::named_at(uint64_t address) const {
  const auto next = named_.upper_bound(address);
  const SymbolRange* before = next != named_.begin() ? &std::prev(next)->second : nullptr;
  return before != nullptr && address - before->address < before->size ? before : nullptr;
}

std::optional<uint64_t> Image::slot_for(uint64_t address) const {
  const MappedRange* region = region_at(address);
  if (region != nullptr && region->role == Role::slots) return address;
  if (region == nullptr || region->role != Role::stubs) return std::nullopt;
  for (uint64_t at = address; at < address + kLongestStub;) {
    const std::optional<Instruction> instruction = Instruction::decode(bytes_from(at), at);
    if (!instruction) break;
    if (instruction->jumps_through_memory) return instruction->fields[0].value;
    at += instruction->length;
  }
  return std::nullopt;
}

std::string Image::describe(uint64_t address) const {
  const SymbolRange* named = named_at(address);
  if (named != nullptr && !named->name.empty()) return demangled(named->name);
  if (named != nullptr) address = named->address;
  const MappedRange* region = region_at(address);
  return region != nullptr ? region->name + "+" + hex_offset(address - region->address) : hex_offset(address);
}

}  // namespace anyccl::release::fatbin
