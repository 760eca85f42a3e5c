#include "release/fatbin/code_object.hpp"

#include <elf.h>

#include <algorithm>
#include <optional>

#include "release/binary/elf.hpp"

namespace anyccl::release::fatbin {
namespace {

constexpr const char* kCodeObject = "a GPU's code object";

// The class Elf is too strict for cubins, whose sections may overlap or describe memory that is not in the file.
std::vector<Elf64_Shdr> section_headers(Bytes bytes, const Elf64_Ehdr& header) {
  if (header.e_shoff == 0) return {};
  if (header.e_shentsize != sizeof(Elf64_Shdr)) throw_error("corrupt: the section table has an impossible size");
  const uint64_t count =
      header.e_shnum != 0 ? header.e_shnum : read<Elf64_Shdr>(bytes, header.e_shoff, kCodeObject).sh_size;
  const Bytes table =
      slice(bytes, header.e_shoff, std::min<uint64_t>(count, bytes.size()) * sizeof(Elf64_Shdr), kCodeObject);
  std::vector<Elf64_Shdr> sections;
  for (uint64_t at = 0; at < table.size(); at += sizeof(Elf64_Shdr))
    sections.push_back(read<Elf64_Shdr>(table, at, kCodeObject));
  return sections;
}

// CUDA 13 marks code such as sm_90a by an attribute in the section .nv.compat. Each attribute has a format, a number
// and a value, and in one format that value is the size of the data that follows.
bool has_specific_attribute(Bytes bytes, const std::vector<Elf64_Shdr>& sections) {
  constexpr uint32_t kCompatibilitySection = SHT_LOPROC + 0x86;
  constexpr uint8_t kSizedFormat = 4;
  constexpr uint8_t kIsSpecific = 9;
  struct Attribute {
    uint8_t format;
    uint8_t number;
    uint16_t value;
  };
  const auto section = std::ranges::find(sections, kCompatibilitySection, &Elf64_Shdr::sh_type);
  if (section == sections.end()) return false;
  const Bytes attributes = slice(bytes, section->sh_offset, section->sh_size, kCodeObject);
  for (uint64_t at = 0; at + sizeof(Attribute) <= attributes.size(); at += sizeof(Attribute)) {
    const auto attribute = read<Attribute>(attributes, at, kCodeObject);
    if (attribute.number == kIsSpecific) return attribute.value != 0;
    if (attribute.format == kSizedFormat) at += attribute.value;
  }
  return false;
}

// The flags of both vendors are as in LLVM's BinaryFormat/ELF.h.
std::string cubin_architecture(Bytes bytes, const Elf64_Ehdr& header, const std::vector<Elf64_Shdr>& sections) {
  const uint32_t flags = header.e_flags;
  const bool is_old_abi = header.e_ident[EI_ABIVERSION] < 8;
  const bool is_specific =
      is_old_abi ? (flags & 0x800) != 0 : (flags & 0x8) != 0 || has_specific_attribute(bytes, sections);
  return base::concat("sm_", (is_old_abi ? flags : flags >> 8) & 0xff, is_specific ? "a" : "");
}

std::string hsaco_architecture(const Elf64_Ehdr& header) {
  constexpr uint32_t kFirstProcessor = 0x20;
  static const std::vector<std::string> processors = base::split(
      "600 601 700 701 702 703 704 ? 801 802 803 810 900 902 904 906 "
      "908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a "
      "940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 ? 1201 950 "
      "1310 9-generic 10-1-generic 10-3-generic 11-generic 1152 ? ? 1153 12-generic 1251 12-5-generic "
      "1172 1170 1171 9-4-generic",
      ' ');
  const uint32_t number = header.e_flags & 0xff;
  if (number - kFirstProcessor >= processors.size() || processors[number - kFirstProcessor] == "?")
    return base::concat("amdgpu-", number);
  std::string name = "gfx" + processors[number - kFirstProcessor];
  // From version 4 of the code object, which has ABI version 2, a feature is unsupported, either, off or on.
  if (header.e_ident[EI_ABIVERSION] < 2) return name;
  for (const auto& [feature, shift] : {std::pair(":sramecc", 10), std::pair(":xnack", 8)}) {
    const uint32_t setting = header.e_flags >> shift & 3;
    if (setting >= 2) name.append(feature).append(setting == 2 ? "-" : "+");
  }
  return name;
}

// Takes the next word off `text`, after any white space and comments.
std::string_view take_word(Bytes& text) {
  for (;;) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with("//") && !text.starts_with("/*")) break;
    const std::string_view closing = text.starts_with("//") ? "\n" : "*/";
    const size_t end = text.find(closing, 2);
    text.remove_prefix(end != Bytes::npos ? end + closing.size() : text.size());
  }
  const std::string_view word = text.substr(0, text.substr(0, 32).find_first_of(" \t\r\n,"));
  text.remove_prefix(word.size());
  return word;
}

// Returns the architecture from the directives .version and .target, with which every module begins.
std::optional<std::string> ptx_target(Bytes text) {
  text = text.substr(0, kLongestPtxPreamble);
  if (take_word(text) != ".version" || take_word(text).empty() || take_word(text) != ".target") return std::nullopt;
  const std::string_view target = take_word(text);
  return is_nvidia_architecture(target) ? std::optional<std::string>(target) : std::nullopt;
}

}  // namespace

bool is_code_object(Bytes bytes) {
  if (!Elf::is_readable_kind(bytes) || bytes.size() < sizeof(Elf64_Ehdr)) return false;
  const uint16_t machine = read<Elf64_Ehdr>(bytes, 0, kCodeObject).e_machine;
  return machine == EM_CUDA || machine == EM_AMDGPU;
}

Unit read_code_object(Bytes bytes) {
  const auto header = read<Elf64_Ehdr>(bytes, 0, kCodeObject);
  const std::vector<Elf64_Shdr> sections = section_headers(bytes, header);
  // An ELF file does not record its size, so it ends where the last of its parts does.
  uint64_t end = sizeof header;
  const auto include = [&](uint64_t offset, uint64_t size) {
    if (size != 0) end = std::max(end, offset + slice(bytes, offset, size, kCodeObject).size());
  };
  include(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  include(header.e_shoff, sections.size() * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type == SHT_PROGBITS) include(section.sh_offset, section.sh_size);
  }
  const Code code = header.e_machine == EM_CUDA
                        ? Code{CodeKind::cubin, cubin_architecture(bytes, header, sections), 0, end}
                        : Code{CodeKind::hsaco, hsaco_architecture(header), 0, end};
  return {UnitFormat::bare, bytes.substr(0, end), {code}};
}

bool is_empty_cubin(Bytes bytes) {
  if (!is_code_object(bytes)) return false;
  const std::vector<Elf64_Shdr> sections = section_headers(bytes, read<Elf64_Ehdr>(bytes, 0, kCodeObject));
  return !sections.empty() && std::ranges::none_of(sections, [](const Elf64_Shdr& section) {
    return (section.sh_flags & SHF_ALLOC) != 0 && section.sh_size != 0;
  });
}

bool is_ptx(Bytes bytes) { return ptx_target(bytes).has_value(); }

Unit read_ptx(Bytes bytes) {
  const std::optional<std::string> target = ptx_target(bytes);
  if (!target) throw_error("corrupt: PTX names no target");
  const Bytes text = text_at(bytes, 0);
  return {UnitFormat::bare, text, {{CodeKind::ptx, *target, 0, text.size()}}};
}

}  // namespace anyccl::release::fatbin
