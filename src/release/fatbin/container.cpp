#include "release/fatbin/container.hpp"

#include <algorithm>

#include "release/binary/compression.hpp"
#include "release/fatbin/code_object.hpp"

namespace anyccl::release::fatbin {
namespace {

constexpr uint32_t kMagic = 0xBA55ED50;
constexpr uint64_t kZstd = 0x8000;
constexpr uint64_t kThisGpuAlone = 0x100000;
constexpr uint64_t kThisFamily = 0x200000;

struct ContainerHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t body_size;
};

struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t payload_size;
  uint32_t compressed_size;
  uint32_t extra_offset;
  uint32_t code_version;
  uint32_t sm;
  uint64_t name;
  uint64_t flags;
};

CodeKind kind_of(uint16_t kind) {
  return kind == 1 ? CodeKind::ptx : kind == 2 ? CodeKind::cubin : kind == 8 ? CodeKind::lto : CodeKind::other;
}

bool is_empty_cubin_entry(Bytes entry) try {
  constexpr uint64_t kLargestEmptyCubin = 4096;
  if (entry.size() > kLargestEmptyCubin) return false;
  const auto header = read<EntryHeader>(entry, 0, "an entry of an NVIDIA container");
  const Bytes payload = entry.substr(header.header_size);
  if ((header.flags & kZstd) == 0) return is_empty_cubin(payload);
  return is_empty_cubin(Decompressor(Codec::zstd, payload).next(kLargestEmptyCubin));
} catch (const ReleaseError&) {
  return false;
}

}  // namespace

bool is_container(Bytes bytes, const MappedFile* source) {
  return bytes.size() >= sizeof kMagic && peek<uint32_t>(bytes, 0, "an NVIDIA container", source) == kMagic;
}

Unit read_container(Bytes bytes, const MappedFile* source) {
  const auto header = peek<ContainerHeader>(bytes, 0, "an NVIDIA container", source);
  if (header.version != 1 || header.header_size < sizeof header)
    throw_error("an NVIDIA container has version ", header.version, " and a header of ", header.header_size,
                " bytes; expected 1 and 16");
  const Bytes body = slice(bytes, header.header_size, header.body_size, "an NVIDIA container");
  Unit unit{UnitFormat::container, bytes.substr(0, header.header_size + body.size())};
  for (uint64_t at = header.header_size; at < unit.bytes.size(); at += unit.codes.back().size) {
    const auto entry = peek<EntryHeader>(unit.bytes, at, "an entry of an NVIDIA container", source);
    if (entry.header_size < sizeof entry)
      throw_error("corrupt: an entry of an NVIDIA container has too short a header");
    slice(unit.bytes, at + entry.header_size, entry.payload_size, "an entry of an NVIDIA container");
    const char* variant = (entry.flags & kThisGpuAlone) != 0 ? "a" : (entry.flags & kThisFamily) != 0 ? "f" : "";
    unit.codes.push_back(
        {kind_of(entry.kind), "sm_" + std::to_string(entry.sm) + variant, at, entry.header_size + entry.payload_size});
  }
  return unit;
}

ByteRope prune_container(const Unit& unit, const KeepMask& kept) {
  ByteRope body;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (kept[i]) body.add_view(unit.bytes.substr(unit.codes[i].offset, unit.codes[i].size));
  }
  auto header = read<ContainerHeader>(unit.bytes, 0, "an NVIDIA container");
  header.body_size = body.size();
  ByteRope container(bytes_of(header));
  container.add_view(unit.bytes.substr(sizeof header, header.header_size - sizeof header));
  container.add(body);
  return container;
}

bool has_only_empty_cubins(const Unit& unit) {
  return unit.format == UnitFormat::container && std::ranges::all_of(unit.codes, [&](const Code& code) {
           return is_empty_cubin_entry(unit.bytes.substr(code.offset, code.size));
         });
}

}  // namespace anyccl::release::fatbin
