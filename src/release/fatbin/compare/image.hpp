// An x86-64 ELF file as memory: what is loaded, and what points where. An object is laid out as if it were linked.
#pragma once

#include <map>
#include <set>

#include "release/binary/elf.hpp"

namespace anyccl::release::fatbin {

struct Region {
  enum class Role {
    code,
    constants,
    data,
    unwinding,
    stubs,   // The PLT, and
    slots,   // the GOT: their order means nothing, and each entry stands for its symbol.
    device,  // GPU code, and what describes it.
    linker   // Tables that follow from the rest.
  };

  std::string name;  // Unique, and without hashes.
  Role role;
  uint64_t address;
  uint64_t size;
  Bytes bytes;  // Empty if it is all zeros.

  bool holds(uint64_t at) const { return at - address < size; }
  bool is_host_content() const { return role < Role::stubs; }
};

// What a relocation stores.
struct Pointer {
  uint32_t type = 0;
  uint8_t size = 8;
  std::string symbol{};  // Without hashes.
  int64_t addend = 0;
  std::optional<uint64_t> target{};  // In place of symbol and addend, for what is known only by its address.
};

struct Named {
  std::string_view name;  // Empty for a function that only the unwind tables know of.
  uint64_t address;
  uint64_t size;
  bool is_function;
};

// A symbol that other files see or provide.
struct Linkage {
  std::string description;  // Its name without hashes, and all else about it but its address.
  std::string_view name;
  std::optional<uint64_t> address;
};

class Image {
 public:
  explicit Image(const Elf& elf);

  bool has_fixed_addresses() const { return elf_.header().e_type == ET_EXEC; }
  const Elf& elf() const { return elf_; }
  const std::vector<Region>& regions() const { return regions_; }
  const std::map<uint64_t, Pointer>& pointers() const { return pointers_; }
  const std::map<uint64_t, Named>& named() const { return named_; }
  const std::vector<Linkage>& linkage() const { return linkage_; }
  // The libraries that it needs, its soname, run path and flags, and the names of symbols' versions.
  const std::set<std::string>& dynamic_strings() const { return dynamic_strings_; }

  const Region* region_named(const std::string& name) const;
  const Region* region_at(uint64_t address) const;
  // The regions that an address may have been formed from: its own, and those on either side.
  std::vector<const Region*> regions_around(uint64_t address) const;
  // Whether a plain number in its code or data could be one of its addresses, or be formed from one.
  bool may_be_address(uint64_t number) const;
  Bytes bytes_from(uint64_t address) const;
  const Pointer* pointer_at(uint64_t address) const;
  const Named* named_at(uint64_t address) const;
  // Of an address among the stubs or the slots.
  std::optional<uint64_t> slot_for(uint64_t address) const;
  // For people: the symbol there, or else the section and offset.
  std::string describe(uint64_t address) const;

 private:
  void read_regions();
  void read_dynamic_strings(const Elf::Section& table);
  void read_pointers();
  void read_packed_pointers(const Elf::Section& table);
  void read_symbols(const Elf::Section& table);
  void read_unwound_functions();
  uint64_t address_of(const Elf::Symbol& symbol) const;

  const Elf& elf_;
  std::vector<uint64_t> section_addresses_;
  std::vector<Region> regions_;
  std::map<uint64_t, const Region*> by_address_;
  std::map<std::string, const Region*> by_name_;
  std::map<uint64_t, Pointer> pointers_;
  std::map<uint64_t, Named> named_;
  std::vector<Linkage> linkage_;
  std::set<std::string> dynamic_strings_;
};

}  // namespace anyccl::release::fatbin
