#include "release/fatbin/host_rewrite.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "release/binary/elf_editor.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/inventory.hpp"
#include "release/fatbin/wrappers.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::fatbin {
namespace {

struct KpackHit {
  const Kpack* kpack;
  const Code* code;
};

std::optional<KpackHit> look_up(const Marker& marker, const std::string& key, const std::string& gpu,
                                const FindKpack& find) {
  for (const std::string& name : lookup_names(gpu)) {
    for (std::string path : marker.search_paths) {
      if (const size_t at = path.find(Marker::kArchitecture); at != std::string::npos)
        path.replace(at, Marker::kArchitecture.size(), name);
      const Kpack* kpack = find(path);
      if (kpack == nullptr || std::ranges::count(kpack->architectures(), name) == 0) continue;
      if (const Code* code = kpack->find(key, name)) return KpackHit{kpack, code};
    }
  }
  return std::nullopt;
}

bool has_same_bytes(const KpackHit& found, BundleReader& reader, const Code& original) {
  Bytes stored = found.kpack->stored(*found.code);
  std::optional<Decompressor> decompressor;
  if (found.kpack->scheme() == KpackScheme::zstd) decompressor.emplace(Codec::zstd, stored);
  if (found.code->size != original.size || (!decompressor && stored.size() != original.size)) return false;
  bool same = true;
  reader.read(original, [&](Bytes expected) {
    const auto match = [&](Bytes piece) {
      same &= expected.starts_with(piece);
      expected.remove_prefix(piece.size());
    };
    if (decompressor) return decompressor->take(expected.size(), match);
    match(std::exchange(stored, stored.substr(expected.size())).substr(0, expected.size()));
  });
  return same && (!decompressor || decompressor->next(1).empty());
}

}  // namespace

std::unique_ptr<FatBinary> FatBinary::open(Bytes file) {
  if (!Elf::is_readable_kind(file)) return nullptr;
  auto binary = std::make_unique<FatBinary>(file);
  const Elf& elf = binary->elf;
  const Elf::Section* section = elf.section_named(kHipCode);
  if (elf.is_object() || section == nullptr || section->bytes.empty()) return nullptr;
  if (elf.relative_type() == 0) throw_error("its host processor is not supported");
  std::map<uint64_t, size_t> by_offset;
  for (Unit& unit : read_units(elf)) {
    if (elf.sections()[unit.section].name != kHipCode) continue;
    if (unit.format == UnitFormat::container) throw_error("corrupt: ", kHipCode, " holds an NVIDIA container");
    std::set<std::string> seen;
    for (const Code& code : unit.codes) {
      if (!seen.insert(code.architecture).second) throw_error("a bundle has two code objects for ", code.architecture);
    }
    by_offset[static_cast<uint64_t>(unit.bytes.data() - file.data())] = binary->units.size();
    binary->units.push_back(std::move(unit));
  }
  for (const Wrapper& wrapper : read_wrappers(elf, kHipWrappers)) {
    const auto unit = wrapper.target ? by_offset.find(*wrapper.target) : by_offset.end();
    if (wrapper.magic != WrapperRecord::kHip || unit == by_offset.end())
      throw_error("wrapper ", binary->unit_of_wrapper.size(), " in ", kHipWrappers, " points to no bundle");
    binary->unit_of_wrapper.push_back(unit->second);
  }
  // Only code that a wrapper registers can be found through a marker.
  if (std::set(binary->unit_of_wrapper.begin(), binary->unit_of_wrapper.end()).size() != binary->units.size())
    throw_error("it has a bundle that no wrapper points to, so the runtime could not find that in a .kpack");
  return binary;
}

ByteRope host_part(const FatBinary& binary, const Marker& marker) {
  const Elf& elf = binary.elf;
  const Elf::Section& section = *elf.section_named(kHipCode);
  ElfEditor editor(elf);
  editor.replace(section, {{0, ByteRope(marker.encode())}});
  editor.rename_content(section, kKpackMarker);
  const std::vector<Wrapper> wrappers = read_wrappers(elf, kHipWrappers);
  for (size_t i = 0; i < wrappers.size(); ++i) {
    editor.overwrite(wrappers[i].file_offset, WrapperRecord{WrapperRecord::kKpack, wrappers[i].version, section.sh_addr,
                                                            binary.unit_of_wrapper[i]});
    if (const std::optional<Elf::Relocation>& relocation = wrappers[i].relocation) {
      editor.overwrite(relocation->file_offset,
                       Elf64_Rela{relocation->r_offset, elf.relative_type(), static_cast<int64_t>(section.sh_addr)});
    }
  }
  return std::move(editor).finish();
}

void verify_split(const FatBinary& original, Bytes host, const std::function<bool(const Code&)>& wanted,
                  const FindKpack& find) {
  const Elf elf(host);
  const std::vector<Wrapper> wrappers = read_wrappers(elf, kHipWrappers);
  if (wrappers.size() != original.unit_of_wrapper.size()) throw_error("the split has changed the number of wrappers");
  // Wrappers that make the same lookup for the same unit are checked only once.
  std::set<std::tuple<size_t, uint64_t, uint32_t>> distinct;
  for (size_t i = 0; i < wrappers.size(); ++i) {
    if (wrappers[i].magic != WrapperRecord::kKpack || !wrappers[i].target)
      throw_error("wrapper ", i, " points to no marker");
    distinct.emplace(original.unit_of_wrapper[i], *wrappers[i].target, static_cast<uint32_t>(wrappers[i].spare));
  }
  const std::vector requests(distinct.begin(), distinct.end());
  for_each_in_parallel(requests.size(), [&](size_t i) {
    const auto [unit, marker_offset, index] = requests[i];
    const Marker marker = Marker::decode(host.substr(marker_offset));
    BundleReader reader(original.units[unit], BundleReader::Hash::checked);
    for (const Code& code : original.units[unit].codes) {
      if (!wanted(code)) continue;
      const std::optional<KpackHit> found = look_up(marker, marker.key(index), code.architecture, find);
      if (!found || !has_same_bytes(*found, reader, code))
        throw_error("after the split, the runtime would not find the code of ", marker.key(index), " for ",
                    code.architecture);
    }
    reader.finish();
  });
}

}  // namespace anyccl::release::fatbin
