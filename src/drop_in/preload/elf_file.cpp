#include "drop_in/preload/elf_file.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace anyccl::drop_in {

template <class Item>
std::vector<Item> ElfFile::read(size_t offset, size_t bytes) const {
  constexpr size_t kLargestTable = size_t{64} << 20;
  if (bytes > kLargestTable || bytes % sizeof(Item) != 0) return {};
  std::vector<Item> items(bytes / sizeof(Item));
  if (pread(file_.get(), items.data(), bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes)) return {};
  return items;
}

ElfFile::ElfFile(const std::string& path) : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  for (const Elf64_Ehdr& header : read<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr))) {
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64)
      sections_ = read<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  }
}

const Elf64_Shdr* ElfFile::section(Elf64_Word type) const {
  const auto found = std::ranges::find(sections_, type, &Elf64_Shdr::sh_type);
  return found != sections_.end() && found->sh_link < sections_.size() ? &*found : nullptr;
}

ElfFile::Dependencies ElfFile::dependencies() const {
  Dependencies dependencies;
  const Elf64_Shdr* const table = section(SHT_DYNAMIC);
  if (table == nullptr) return dependencies;
  // The table of strings can have megabytes, so each is read by itself.
  const auto text_of = [&](const Elf64_Dyn& entry) {
    std::array<char, 4096> text{};
    const auto offset = static_cast<off_t>(sections_[table->sh_link].sh_offset + entry.d_un.d_val);
    return std::string(pread(file_.get(), text.data(), text.size() - 1, offset) > 0 ? text.data() : "");
  };
  bool has_run_path = false;
  for (const Elf64_Dyn& entry : read<Elf64_Dyn>(table->sh_offset, table->sh_size)) {
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == DT_NEEDED) dependencies.names.push_back(text_of(entry));
    has_run_path |= entry.d_tag == DT_RUNPATH;
    if (entry.d_tag == (has_run_path ? DT_RUNPATH : DT_RPATH)) dependencies.run_path = text_of(entry);
  }
  dependencies.run_path_is_inherited = !has_run_path;
  return dependencies;
}

std::map<std::string, size_t> ElfFile::nccl_functions() const {
  std::map<std::string, size_t> functions;
  const Elf64_Shdr* const table = section(SHT_DYNSYM);
  if (table == nullptr) return functions;
  std::vector<char> names = read<char>(sections_[table->sh_link].sh_offset, sections_[table->sh_link].sh_size);
  names.push_back('\0');
  const auto symbols = read<Elf64_Sym>(table->sh_offset, table->sh_size);
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i].st_shndx == SHN_UNDEF || symbols[i].st_name >= names.size()) continue;
    const std::string_view name = &names[symbols[i].st_name];
    if (name.starts_with("nccl")) functions.emplace(name, table->sh_offset + i * sizeof(Elf64_Sym));
  }
  return functions;
}

}  // namespace anyccl::drop_in
