#include "release/fatbin/offload_binary.hpp"

#include <algorithm>

#include "release/fatbin/bundle.hpp"

namespace anyccl::release::fatbin {
namespace {

constexpr const char* kOffloadBinary = "an offload binary";
constexpr uint64_t kMostImages = 256;
constexpr uint64_t kMostStrings = 256;
constexpr uint64_t kLongestString = 256;

struct OffloadHeader {
  uint32_t magic;
  uint32_t version;
  uint64_t size;
  uint64_t entries_offset;
  uint64_t entries_count;  // Version 1 has one entry, and its size here.
};

struct OffloadEntry {
  enum : uint16_t { bitcode = 2, ptx = 5 };

  uint16_t image_kind;
  uint16_t offload_kind;
  uint32_t flags;
  uint64_t strings_offset;
  uint64_t strings_count;
  uint64_t image_offset;
  uint64_t image_size;
};

Bytes first_offload_binary(Bytes bytes) {
  const auto header = read<OffloadHeader>(bytes, 0, kOffloadBinary);
  if (header.version != 1 && header.version != 2)
    throw_error("an offload binary has version ", header.version, "; expected 1 or 2");
  if (header.size < sizeof header) throw_error("corrupt: an offload binary is smaller than its header");
  return slice(bytes, 0, header.size, kOffloadBinary);
}

// Each string of an entry is a pair of offsets, to its key and to its value. Version 2 adds the value's size.
std::string_view offload_architecture(Bytes binary, uint32_t version, const OffloadEntry& entry) {
  if (entry.strings_count > kMostStrings)
    throw_error("corrupt: an offload binary claims ", entry.strings_count, " strings");
  const uint64_t step = version == 1 ? 16 : 24;
  const Bytes strings = slice(binary, entry.strings_offset, entry.strings_count * step, kOffloadBinary);
  const auto text = [&](uint64_t at) {
    const auto offset = std::min<uint64_t>(read<uint64_t>(strings, at, kOffloadBinary), binary.size());
    return text_at(binary.substr(offset, kLongestString), 0);
  };
  for (uint64_t at = 0; at < strings.size(); at += step) {
    if (text(at) == "arch") return text(at + 8);
  }
  return {};
}

// Images for other devices, such as a CPU, are left out.
std::vector<Code> offload_codes(Bytes binary) {
  const auto header = read<OffloadHeader>(binary, 0, kOffloadBinary);
  const uint64_t count = header.version == 1 ? 1 : header.entries_count;
  if (count > kMostImages) throw_error("corrupt: an offload binary claims ", count, " entries");
  const Bytes entries = slice(binary, header.entries_offset, count * sizeof(OffloadEntry), kOffloadBinary);
  std::vector<Code> codes;
  for (uint64_t at = 0; at < entries.size(); at += sizeof(OffloadEntry)) {
    const auto entry = read<OffloadEntry>(entries, at, kOffloadBinary);
    const std::string_view architecture = offload_architecture(binary, header.version, entry);
    if (slice(binary, entry.image_offset, entry.image_size, kOffloadBinary).empty() || architecture.empty()) continue;
    Code code = *code_for_id(base::concat("offload--", architecture));
    if (code.kind == CodeKind::other) continue;
    if (entry.image_kind == OffloadEntry::bitcode && code.kind != CodeKind::spirv) code.kind = CodeKind::bitcode;
    if (entry.image_kind == OffloadEntry::ptx) code.kind = CodeKind::ptx;
    codes.push_back({code.kind, code.architecture, entry.image_offset, entry.image_size});
  }
  return codes;
}

}  // namespace

bool is_offload_binary(Bytes bytes) { return bytes.starts_with(kOffloadMagic); }

Unit read_offload_binaries(Bytes bytes) {
  Unit unit{UnitFormat::offload_binaries};
  const auto is_repeated = [&](const Code& code) {
    return std::ranges::count(unit.codes, code.architecture, &Code::architecture) != 0;
  };
  do {
    const Bytes binary = first_offload_binary(bytes.substr(unit.bytes.size()));
    const std::vector<Code> codes = offload_codes(binary);
    if (std::ranges::any_of(codes, is_repeated)) break;
    for (const Code& code : codes) unit.codes.emplace_back(code).offset += unit.bytes.size();
    unit.bytes = bytes.substr(0, unit.bytes.size() + binary.size());
  } while (unit.codes.size() < kMostImages && is_offload_binary(bytes.substr(unit.bytes.size())));
  return unit;
}

ByteRope prune_offload_binaries(const Unit& unit, const KeepMask& kept) {
  ByteRope result;
  size_t code = 0;
  for (uint64_t at = 0; at < unit.bytes.size();) {
    const Bytes binary = first_offload_binary(unit.bytes.substr(at));
    at += binary.size();
    const size_t first = code;
    bool is_needed = false;
    for (; code < kept.size() && unit.codes[code].offset < at; ++code) is_needed |= kept[code];
    if (is_needed || code == first) result.add_view(binary);
  }
  return result;
}

}  // namespace anyccl::release::fatbin
