#pragma once

#include <elf.h>

#include <map>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace anyccl::drop_in {

// Reads what the dynamic loader needs of a shared library, and little else of a file that may have a gigabyte. A file
// that is missing or malformed reads as one with nothing in it.
class ElfFile {
 public:
  explicit ElfFile(const std::string& path);

  struct Dependencies {
    std::vector<std::string> names;
    std::string run_path;
    bool run_path_is_inherited = false;  // It is DT_RPATH, and not DT_RUNPATH.
  };
  Dependencies dependencies() const;

  // Returns the functions that the library defines for NCCL's ABI, each with the offset of its symbol in the file.
  std::map<std::string, size_t> nccl_functions() const;

 private:
  template <class Item>
  std::vector<Item> read(size_t offset, size_t bytes) const;
  const Elf64_Shdr* section(Elf64_Word type) const;

  base::Descriptor file_;
  std::vector<Elf64_Shdr> sections_;
};

}  // namespace anyccl::drop_in
