// Lists the GPU code that a file holds.
#pragma once

#include "release/binary/elf.hpp"
#include "release/fatbin/unit.hpp"
#include "release/files/mapped_file.hpp"

namespace anyccl::release::fatbin {

// Reads bundles, containers and offload binaries that follow each other, possibly with zeros between them. `source` has
// the same meaning as for read_container.
std::vector<Unit> read_units(Bytes bytes, const MappedFile* source = nullptr);
// Reads the sections in which compilers put GPU code. It finds no embedded code.
std::vector<Unit> read_units(const Elf& elf, const MappedFile* source = nullptr);

// A file of the format `other`, such as a Windows library, can only have embedded code.
enum class FileFormat { elf, archive, kpack, bundle, container, offload, cubin, hsaco, ptx, other };
const char* name_of(FileFormat format);
FileFormat format_of(Bytes file);

struct Inventory {
  struct Part {
    std::string name;  // The name of an archive's member or a key of a .kpack. Otherwise it is empty.
    std::vector<Unit> units;
  };

  bool has_units() const;
  // Returns whether this is host code that has units in the usual sections.
  bool is_fat_binary() const;

  FileFormat format = FileFormat::other;
  std::vector<Part> parts;
  bool is_split = false;  // Its GPU code has been moved to .kpack files.
};

// `file` may be of any kind. Throws if it begins like a known format but is corrupt.
Inventory take_inventory(Bytes file, const MappedFile* source = nullptr);
// Does the same for a file that the user has named, and also throws if it is of no known format and has no GPU code.
Inventory take_inventory_of_binary(const MappedFile& file);

}  // namespace anyccl::release::fatbin
