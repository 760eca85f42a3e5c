// What GPU code a file holds.
#pragma once

#include "release/binary/elf.hpp"
#include "release/files/mapped_file.hpp"
#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

// Bundles and containers that follow each other, with zeros between. `source` is as for read_container.
std::vector<Unit> read_units(Bytes bytes, const MappedFile* source = nullptr);
std::vector<Unit> read_units(const Elf& elf, const MappedFile* source = nullptr);

struct Inventory {
  struct Part {
    std::string name;  // Of an archive's member, or of a .kpack's key; else empty.
    std::vector<Unit> units;
  };

  const char* format = "";
  std::vector<Part> parts;
  bool is_split = false;  // Its code has gone to .kpack files.
};

// Of an ELF file, a static archive, a .kpack, or a bare bundle or container.
Inventory take_inventory(Bytes file, const MappedFile* source = nullptr);

struct Coverage {
  size_t units = 0;    // That have any code.
  size_t covered = 0;  // Of those, the ones that the GPU can run.
  // Those of the rest that are built for other GPUs' own features alone (sm_90a, sm_100f). A library that has such
  // units, as NCCL does, chooses among them at run time.
  size_t optional = 0;

  size_t missing() const { return units - covered - optional; }
  bool is_complete() const { return covered != 0 && missing() == 0; }
};

Coverage coverage_of(std::span<const Unit> units, const Gpu& gpu);
Coverage coverage_of(const Inventory& inventory, const Gpu& gpu);

// Whether the driver would take the GPU's code from the input of a device link, and link it again.
bool needs_link_input(std::span<const Unit> units, const Gpu& gpu);

}  // namespace anyccl::release::fatbin
