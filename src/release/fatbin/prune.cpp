#include "release/fatbin/prune.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/align.hpp"
#include "release/binary/archive.hpp"
#include "release/binary/elf_editor.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/container.hpp"
#include "release/fatbin/coverage.hpp"
#include "release/fatbin/offload_binary.hpp"
#include "release/fatbin/wrappers.hpp"

namespace anyccl::release::fatbin {
namespace {

constexpr uint64_t kLargestAlignment = 4096;

class Pruner {
 public:
  Pruner(std::span<const Unit> units, std::span<const Gpu> gpus) : gpus_(gpus) {
    for (const Gpu& gpu : gpus) relinks_.push_back(needs_link_input(units, gpu));
  }

  KeepMask select(const Unit& unit) const {
    KeepMask kept(unit.codes.size());
    for (size_t gpu = 0; gpu < gpus_.size(); ++gpu) {
      if (unit.role == Unit::Role::link_input && !relinks_[gpu]) continue;
      for (const size_t index : gpus_[gpu].needs(unit.codes)) kept[index] = true;
      // The linker takes every offload binary that fits a GPU, and not only the best.
      for (size_t i = 0; unit.format == UnitFormat::offload_binaries && i < kept.size(); ++i)
        kept[i] = kept[i] || gpus_[gpu].can_run(unit.codes[i]);
    }
    return kept;
  }

  ByteRope pruned(const Unit& unit) const {
    const KeepMask kept = select(unit);
    if (std::ranges::count(kept, false) == 0) return ByteRope::view_of(unit.bytes);
    if (unit.format == UnitFormat::container) return prune_container(unit, kept);
    if (unit.format == UnitFormat::offload_binaries) return prune_offload_binaries(unit, kept);
    // A bundle that was compressed at a higher level than ours can grow. There is no room for that, so it stays as it
    // is.
    ByteRope bundle = prune_bundle(unit, kept);
    return bundle.size() <= unit.bytes.size() ? bundle : ByteRope::view_of(unit.bytes);
  }

 private:
  std::span<const Gpu> gpus_;
  std::vector<bool> relinks_;
};

// Prunes an ELF file. The pruned units of each section are packed together, and every symbol, relocation and wrapper
// that points to a unit is updated.
class ElfPruner {
 public:
  ElfPruner(const Elf& elf, std::span<const Gpu> gpus)
      : elf_(elf), units_(read_units(elf)), pruner_(units_, gpus), editor_(elf) {}

  ByteRope run() && {
    if (units_.empty()) return ByteRope::view_of(elf_.bytes());
    wrappers_ = read_wrappers(elf_, kHipWrappers);
    for (const Wrapper& wrapper : read_wrappers(elf_, kCudaWrappers)) wrappers_.push_back(wrapper);
    for (const Wrapper& wrapper : wrappers_) {
      if (wrapper.target) wrapped_.insert(*wrapper.target);
    }
    for (auto first = units_.begin(); first != units_.end();) {
      const auto end =
          std::find_if(first, units_.end(), [&](const Unit& unit) { return unit.section != first->section; });
      first->format == UnitFormat::bundled_sections ? remove_sections(*first) : pack({first, end});
      first = end;
    }
    follow_moves();
    return std::move(editor_).finish();
  }

 private:
  struct Move {
    uint64_t distance;  // How far the unit has moved towards the start of its section.
    uint64_t size;
  };

  void remove_sections(const Unit& unit) {
    const KeepMask kept = pruner_.select(unit);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (!kept[i]) editor_.remove(elf_.sections()[unit.codes[i].offset]);
    }
  }

  void pack(std::span<const Unit> units) {
    const Elf::Section& section = elf_.sections()[units[0].section];
    const uint64_t alignment = std::bit_floor(std::clamp<uint64_t>(section.sh_addralign, 8, kLargestAlignment));
    std::vector<ElfEditor::Piece> pieces;
    uint64_t end = 0;
    for (const Unit& unit : units) {
      const auto was = static_cast<uint64_t>(unit.bytes.data() - section.bytes.data());
      // A unit with no wrapper cannot move, because code may have its address built in. Only the linker reads
      // offload binaries, and it allows no gap between them.
      const bool can_move = wrapped_.contains(section.sh_offset + was) || unit.format == UnitFormat::offload_binaries;
      const uint64_t position = can_move ? std::min(base::round_up(end, alignment), was) : was;
      pieces.push_back({position, pruner_.pruned(unit)});
      end = position + pieces.back().content.size();
      moves_[section.sh_offset + was] = {was - position, pieces.back().content.size()};
    }
    editor_.replace(section, pieces);
  }

  const Move* move_of(std::optional<uint64_t> offset) const {
    const auto found = offset ? moves_.find(*offset) : moves_.end();
    return found != moves_.end() ? &found->second : nullptr;
  }

  const Move* move_of(const Elf::Symbol& symbol) const {
    if (symbol.section == 0 || symbol.type() == STT_SECTION) return nullptr;
    const Elf::Section& home = elf_.sections()[symbol.section];
    const uint64_t position = symbol.st_value - (elf_.is_object() ? 0 : home.sh_addr);
    return position < home.bytes.size() ? move_of(home.sh_offset + position) : nullptr;
  }

  void follow_moves() {
    for (const Elf::Section& table : elf_.sections()) {
      for (const Elf::Symbol& symbol : elf_.symbols(table)) {
        const Move* move = move_of(symbol);
        if (move == nullptr) continue;
        editor_.overwrite(symbol.file_offset + offsetof(Elf64_Sym, st_value), symbol.st_value - move->distance);
        editor_.overwrite(symbol.file_offset + offsetof(Elf64_Sym, st_size), std::min(symbol.st_size, move->size));
      }
    }
    for (const Elf::Relocation& relocation : elf_.relocations()) {
      const Move* move = move_of(target_of(elf_, relocation));
      if (move == nullptr || (relocation.symbol != nullptr && move_of(*relocation.symbol) == move)) continue;
      editor_.overwrite(relocation.file_offset + offsetof(Elf64_Rela, r_addend),
                        static_cast<uint64_t>(relocation.r_addend) - move->distance);
    }
    for (const Wrapper& wrapper : wrappers_) {
      if (const Move* move = move_of(elf_.offset_of(wrapper.pointer, 1)))
        editor_.overwrite(wrapper.file_offset + offsetof(WrapperRecord, pointer), wrapper.pointer - move->distance);
    }
  }

  const Elf& elf_;
  std::vector<Unit> units_;
  Pruner pruner_;
  ElfEditor editor_;
  std::vector<Wrapper> wrappers_;
  std::set<uint64_t> wrapped_;
  std::map<uint64_t, Move> moves_;  // The key is the offset that the unit had in the file.
};

// Prunes a file, or a member of a static archive.
ByteRope prune_part(Bytes bytes, std::span<const Gpu> gpus) {
  const FileFormat format = format_of(bytes);
  if (format == FileFormat::elf) {
    const Elf elf(bytes);
    return ElfPruner(elf, gpus).run();
  }
  if (format != FileFormat::bundle && format != FileFormat::container && format != FileFormat::offload)
    return ByteRope::view_of(bytes);
  ByteRope result;
  for (const Unit& unit : read_units(bytes)) {
    const uint64_t alignment = is_bundle(unit.bytes) ? kLargestAlignment : 8;
    result.add_zeros(base::round_up(result.size(), alignment) - result.size());
    result.add(Pruner({}, gpus).pruned(unit));
  }
  return result;
}

}  // namespace

ByteRope prune(Bytes file, std::span<const Gpu> gpus) {
  if (format_of(file) != FileFormat::archive) return prune_part(file, gpus);
  return rewrite_archive(file, [&](const ArchiveMember& member) {
    return with_context(member.name, [&] { return prune_part(member.content, gpus); });
  });
}

const char* name_of(Leftover::Reason reason) {
  constexpr std::array kNames = {"embedded", "other-gpus", "indivisible", "zeros", "unreadable"};
  return kNames[static_cast<size_t>(reason)];
}

std::vector<Leftover> find_unneeded_code(const Inventory& inventory, std::span<const Gpu> gpus,
                                         Leftover::Reason reason) {
  std::map<std::pair<Leftover::Reason, std::string_view>, uint64_t> totals;
  for (const Inventory::Part& part : inventory.parts) {
    const Pruner pruner(part.units, gpus);
    for (const Unit& unit : part.units) {
      const KeepMask kept = pruner.select(unit);
      uint64_t all = 0;
      uint64_t unneeded = 0;
      for (size_t i = 0; i < kept.size(); ++i) {
        all += unit.codes[i].size;
        unneeded += kept[i] ? 0 : unit.codes[i].size;
      }
      if (unneeded == 0 || has_only_empty_cubins(unit)) continue;
      // The codes of a compressed bundle share one stream, so each is given its share of that.
      if (unit.format == UnitFormat::compressed_bundle)
        unneeded = static_cast<uint64_t>(static_cast<double>(unneeded) / static_cast<double>(all) *
                                         static_cast<double>(unit.bytes.size()));
      totals[{unit.is_embedded() ? Leftover::Reason::embedded : reason, unit.embedded_in}] += unneeded;
    }
  }
  std::vector<Leftover> left;
  left.reserve(totals.size());
  for (const auto& [key, bytes] : totals) left.push_back({key.first, bytes, std::string(key.second)});
  return left;
}

}  // namespace anyccl::release::fatbin
