// A view of an x86-64 ELF file as it is in memory: what is loaded, and what points where. An object file is laid out as
// if it were linked.
#pragma once

#include <map>
#include <set>

#include "release/binary/elf.hpp"

namespace anyccl::release::fatbin {

struct MappedRange {
  enum class Role {
    code,
    constants,
    data,
    unwinding,
    stubs,   // The PLT. The order of its entries does not matter, as each stands for its symbol.
    slots,   // The GOT, for which the same holds.
    device,  // GPU code, and what describes it.
    linker   // Tables that the linker derives from the rest.
  };

  std::string name;  // It is unique, and has its hashes removed.
  Role role;
  uint64_t address;
  uint64_t size;
  Bytes bytes;  // Empty if it is all zeros.

  bool holds(uint64_t at) const { return at - address < size; }
  bool is_host_content() const { return role < Role::stubs; }
};

// The value that a relocation stores.
struct Pointer {
  uint32_t type = 0;
  uint8_t size = 8;
  std::string symbol{};  // It has its hashes removed.
  int64_t addend = 0;
  std::optional<uint64_t> target{};  // Set in place of symbol and addend if the target is known only by its address.
};

// The extent of a function or a variable.
struct SymbolRange {
  std::string_view name;  // Empty for a function that only the unwind tables know of.
  uint64_t address;
  uint64_t size;
  bool is_function;
};

// A symbol that the file exports or imports.
struct ExternalSymbol {
  std::string description;  // Its name without hashes, and all of its attributes except its address.
  std::string_view name;
  std::optional<uint64_t> address;
};

class Image {
 public:
  explicit Image(const Elf& elf);

  bool has_fixed_addresses() const { return elf_.header().e_type == ET_EXEC; }
  const Elf& elf() const { return elf_; }
  const std::vector<MappedRange>& regions() const { return regions_; }
  const std::map<uint64_t, Pointer>& pointers() const { return pointers_; }
  const std::map<uint64_t, SymbolRange>& named() const { return named_; }
  const std::vector<ExternalSymbol>& external_symbols() const { return external_symbols_; }
  // Returns the libraries that it needs, its soname, run path and flags, and the names of its symbol versions.
  const std::set<std::string>& dynamic_strings() const { return dynamic_strings_; }

  const MappedRange* region_named(const std::string& name) const;
  const MappedRange* region_at(uint64_t address) const;
  // Returns the regions that an address may have been computed from: the one that it lies in, and those on either side.
  std::vector<const MappedRange*> regions_around(uint64_t address) const;
  // Returns whether a plain number in the code or data could be an address, or be computed from one.
  bool may_be_address(uint64_t number) const;
  Bytes bytes_from(uint64_t address) const;
  const Pointer* pointer_at(uint64_t address) const;
  const SymbolRange* named_at(uint64_t address) const;
  // Returns the GOT slot that an address in the PLT or the GOT stands for.
  std::optional<uint64_t> slot_for(uint64_t address) const;
  // Describes an address for people, by the symbol there or else by section and offset.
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
  std::vector<MappedRange> regions_;
  std::map<uint64_t, const MappedRange*> by_address_;
  std::map<std::string, const MappedRange*> by_name_;
  std::map<uint64_t, Pointer> pointers_;
  std::map<uint64_t, SymbolRange> named_;
  std::vector<ExternalSymbol> external_symbols_;
  std::set<std::string> dynamic_strings_;
};

}  // namespace anyccl::release::fatbin
