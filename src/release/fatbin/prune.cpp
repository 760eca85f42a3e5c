#include "release/fatbin/prune.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/align.hpp"
#include "base/files.hpp"
#include "release/binary/archive.hpp"
#include "release/binary/elf_editor.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/container.hpp"
#include "release/fatbin/kpack.hpp"
#include "release/fatbin/wrappers.hpp"
#include "release/files/mapped_file.hpp"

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
    }
    return kept;
  }

  ByteRope pruned(const Unit& unit) const {
    const KeepMask kept = select(unit);
    ByteRope result;
    if (std::ranges::count(kept, false) != 0)
      result = unit.format == UnitFormat::container ? prune_container(unit, kept) : prune_bundle(unit, kept);
    // A bundle that was compressed at a higher level than ours can grow. There is no room for that, so it stays as it
    // is.
    if (result.size() == 0 || result.size() > unit.bytes.size()) {
      result = {};
      result.add_view(unit.bytes);
    }
    return result;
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
    if (units_.empty()) {
      ByteRope same;
      same.add_view(elf_.bytes());
      return same;
    }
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
      // A unit with no wrapper cannot move, because code may have its address built in.
      const bool can_move = wrapped_.contains(section.sh_offset + was);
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

}  // namespace

ByteRope prune(Bytes file, std::span<const Gpu> gpus) {
  ByteRope result;
  if (Elf::has_magic(file)) {
    const Elf elf(file);
    result = ElfPruner(elf, gpus).run();
  } else if (is_archive(file)) {
    result = rewrite_archive(file, [&](const ArchiveMember& member) {
      if (Elf::has_magic(member.content)) return with_context(member.name, [&] { return prune(member.content, gpus); });
      ByteRope same;
      same.add_view(member.content);
      return same;
    });
  } else if (Kpack::has_magic(file)) {
    throw_error("a .kpack is split by architecture already; delete those that are not needed");
  } else {
    const std::vector<Unit> units = read_units(file);
    for (const Unit& unit : units) {
      const uint64_t alignment = unit.format == UnitFormat::container ? 8 : kLargestAlignment;
      result.add_zeros(base::round_up(result.size(), alignment) - result.size());
      result.add(Pruner({}, gpus).pruned(unit));
    }
  }
  return result;
}

PruneReport prune_file(const std::string& input, const std::string& output, std::span<const Gpu> gpus) {
  const MappedFile file(input);
  if (std::error_code absent; std::filesystem::equivalent(input, output, absent))
    throw_error(output, " is the input, which is never changed; name another file");
  return with_context(input, [&] {
    const Inventory before = take_inventory(file.bytes(), &file);
    PruneReport report{file.bytes().size(), 0, {}};
    for (const Gpu& gpu : gpus) {
      if (report.coverage.emplace_back(coverage_of(before, gpu)).covered == 0)
        throw_error("it has no code that ", gpu.name(), " can run; `anyccl fatbin list` shows what it has");
    }
    const ByteRope content = prune(file.bytes(), gpus);
    report.bytes_after = content.size();
    std::error_code reported_below;
    std::filesystem::create_directories(std::filesystem::path(output).parent_path(), reported_below);
    base::NewFile copy(output, file.permissions());
    content.write_to([&](Bytes piece) { copy.append(piece); });
    copy.flush();

    const MappedFile written(copy.temporary_path());
    const Inventory after = with_context("in its pruned copy", [&] { return take_inventory(written.bytes()); });
    for (size_t i = 0; i < gpus.size(); ++i) {
      if (coverage_of(after, gpus[i]).covered < report.coverage[i].covered)
        throw_error("pruning would leave a unit with no code for ", gpus[i].name());
    }
    copy.commit();
    return report;
  });
}

}  // namespace anyccl::release::fatbin
