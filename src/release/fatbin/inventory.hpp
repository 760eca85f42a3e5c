// Lists the GPU code that a file holds.
#pragma once

#include "release/binary/elf.hpp"
#include "release/fatbin/unit.hpp"
#include "release/files/mapped_file.hpp"

namespace anyccl::release::fatbin {

// Reads bundles and containers that follow each other, possibly with zeros between them. `source` has the same meaning
// as for read_container.
std::vector<Unit> read_units(Bytes bytes, const MappedFile* source = nullptr);
std::vector<Unit> read_units(const Elf& elf, const MappedFile* source = nullptr);

struct Inventory {
  struct Part {
    std::string name;  // The name of an archive's member or a key of a .kpack. Otherwise it is empty.
    std::vector<Unit> units;
  };

  const char* format = "";
  std::vector<Part> parts;
  bool is_split = false;  // Its GPU code has been moved to .kpack files.
};

// `file` may be an ELF file, a static archive, a .kpack, or a bare bundle or container.
Inventory take_inventory(Bytes file, const MappedFile* source = nullptr);

struct Coverage {
  size_t units = 0;    // The number of units that have any code.
  size_t covered = 0;  // How many of those the GPU can run.
  // How many of the rest have only code that is specific to other GPUs, such as sm_90a or sm_100f. A library that has
  // such units, as NCCL does, chooses among them at run time.
  size_t optional = 0;

  size_t missing() const { return units - covered - optional; }
  bool is_complete() const { return covered != 0 && missing() == 0; }
};

Coverage coverage_of(std::span<const Unit> units, const Gpu& gpu);
Coverage coverage_of(const Inventory& inventory, const Gpu& gpu);

// Returns whether the linked code lacks this GPU, so that the driver would have to link the input of the device link
// again.
bool needs_link_input(std::span<const Unit> units, const Gpu& gpu);

}  // namespace anyccl::release::fatbin
