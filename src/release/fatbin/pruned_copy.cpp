#include "release/fatbin/pruned_copy.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

#include "base/files.hpp"
#include "release/fatbin/folder_copy.hpp"
#include "release/fatbin/survey.hpp"
#include "release/fatbin/wheel.hpp"
#include "release/files/folders.hpp"
#include "release/files/tree.hpp"

namespace anyccl::release::fatbin {
namespace {

namespace fs = std::filesystem;

// Alignment alone leaves a few pages of zeros, which are not worth a mention.
constexpr uint64_t kFewestReportedZeros = uint64_t{64} << 10;

uint64_t stored_size(const Inventory& inventory) {
  uint64_t size = 0;
  for (const Inventory::Part& part : inventory.parts) {
    for (const Unit& unit : part.units) size += unit.bytes.size();
  }
  return size;
}

void write_rope(const ByteRope& content, const fs::path& to, mode_t permissions) {
  base::NewFile file(to, permissions);
  content.write_to([&](Bytes piece) { file.append(piece); });
  file.commit();
}

// The functions that prune return whether they have written `to`. They write nothing if the copy would be no different.
class PrunedCopier {
 public:
  PrunedCopier(std::span<const GpuFamily> families, fs::path scratch, PruneReport& report)
      : families_(families), gpus_(gpus_of(families)), scratch_(std::move(scratch)), report_(report) {
    report_.coverage.resize(gpus_.size());
  }

  bool prune_named_file(const std::string& name, const MappedFile& file, const fs::path& to) {
    const Inventory inventory = take_inventory_of_binary(file);
    if (inventory.format == FileFormat::kpack)
      throw_error("a .kpack is split by architecture already; delete those that are not needed");
    count(inventory);
    expect_code_for_each_family();
    return write(name, file, inventory, pruned(file, inventory), to);
  }

  // One damaged file among thousands, such as a sample for a package's tests, must not stop the rest.
  bool prune_found_file(const std::string& name, const MappedFile& file, const fs::path& to) {
    Inventory inventory;
    std::optional<ByteRope> content;
    try {
      inventory = take_inventory(file.bytes(), &file);
      content = pruned(file, inventory);
    } catch (const ReleaseError& error) {
      return leave_unreadable(name, file, error);
    }
    count(inventory);
    return inventory.has_units() && with_context(name, [&] { return write(name, file, inventory, content, to); });
  }

  // The wheel is read twice, since its RECORD may come before the files whose new hashes it needs.
  bool prune_wheel(const fs::path& name, const OpenFile& wheel, const fs::path& to, mode_t permissions) {
    Replacements replacements;
    size_t number = 0;
    for_each_member(wheel, scratch_, [&](const std::string& member, const fs::path& file) {
      const fs::path copy = scratch_ / std::to_string(number++);
      if (prune_found_file(name / member, MappedFile(file), copy)) replacements[member] = copy;
    });
    if (replacements.empty()) return false;
    base::NewFile copy(to, permissions);
    rewrite_wheel(wheel, replacements, [&](Bytes piece) { copy.append(piece); });
    copy.commit();
    for (const auto& [member, file] : replacements) fs::remove(file);
    return true;
  }

  bool prune_in_folder(const fs::path& folder, const TreeEntry& entry, const fs::path& to) {
    const fs::path from = folder / entry.path;
    const MappedFile file(from);
    if (!is_wheel_name(entry.path)) return prune_found_file(entry.path, file, to);
    const PruneReport before = report_;
    try {
      return prune_wheel(entry.path, OpenFile(from), to, file.permissions());
    } catch (const ReleaseError& error) {
      report_ = before;
      return leave_unreadable(entry.path, file, error);
    }
  }

  void expect_code_for_each_family() const {
    const auto is_covered = [&](const Gpu& gpu) {
      const auto index = static_cast<size_t>(std::ranges::find(gpus_, gpu.name(), &Gpu::name) - gpus_.begin());
      return report_.coverage[index].covered != 0;
    };
    for (const GpuFamily& family : families_) {
      if (std::ranges::none_of(family.gpus, is_covered))
        throw_error("it has no code that ", family.name, " can run; `anyccl fatbin list` shows what it has");
    }
  }

 private:
  bool leave_unreadable(const std::string& name, const MappedFile& file, const ReleaseError& error) {
    const uint64_t size = file.bytes().size();
    report_.files.push_back({name, size, size, {{Leftover::Reason::unreadable, size, error.what()}}});
    return false;
  }

  void count(const Inventory& inventory) {
    for (size_t i = 0; i < gpus_.size(); ++i) report_.coverage[i] += coverage_of(inventory, gpus_[i]);
  }

  bool is_for_these_gpus(const Inventory& inventory) const {
    return std::ranges::any_of(gpus_, [&](const Gpu& gpu) { return runs_ordinary_unit(inventory, gpu); });
  }

  std::optional<ByteRope> pruned(const MappedFile& file, const Inventory& inventory) const {
    const std::vector<Leftover> unneeded = find_unneeded_code(inventory, gpus_, Leftover::Reason::other_gpus);
    if (!is_for_these_gpus(inventory) ||
        std::ranges::count(unneeded, Leftover::Reason::other_gpus, &Leftover::reason) == 0)
      return std::nullopt;
    return prune(file.bytes(), gpus_);
  }

  bool write(const std::string& name, const MappedFile& file, const Inventory& before,
             const std::optional<ByteRope>& content, const fs::path& to) {
    const uint64_t size = file.bytes().size();
    if (!content) {
      report_.files.push_back({name, size, size, find_unneeded_code(before, gpus_, Leftover::Reason::other_gpus)});
      // A .kpack records the sizes that its codes have once they are expanded.
      for (Leftover& left : report_.files.back().left) left.bytes = std::min(left.bytes, size);
      return false;
    }
    write_rope(*content, to, file.permissions());
    const MappedFile written(to);
    const Inventory after =
        with_context("in its pruned copy", [&] { return take_inventory(written.bytes(), &written); });
    for (const Gpu& gpu : gpus_) {
      if (coverage_of(after, gpu).covered < coverage_of(before, gpu).covered)
        throw_error("pruning would leave a unit with no code for ", gpu.name());
    }
    std::vector<Leftover> left = find_unneeded_code(after, gpus_, Leftover::Reason::indivisible);
    const uint64_t least_size = size + stored_size(after) - stored_size(before);
    if (content->size() >= least_size + kFewestReportedZeros)
      left.push_back({Leftover::Reason::zeros, content->size() - least_size, ""});
    report_.files.push_back({name, size, content->size(), std::move(left)});
    return true;
  }

  std::span<const GpuFamily> families_;
  std::vector<Gpu> gpus_;
  fs::path scratch_;
  PruneReport& report_;
};

void copy_pruned_folder(const std::string& input, std::span<const GpuFamily> families, PruneReport& report,
                        Reporter& reporter) {
  Inputs({input}).expect_outside(report.output);
  const fs::path place = resolved_path(report.output);
  const ScratchFolder work(place.parent_path());
  if (fs::exists(fs::symlink_status(place)) && !(fs::is_directory(place) && fs::is_empty(place)))
    throw_error(report.output, " is in the way; remove it, or name a new or empty folder");
  const fs::path made = work.path() / "copy";
  with_context(input, [&] {
    PrunedCopier copier(families, work.path(), report);
    const auto prune_file = [&](const TreeEntry& entry, const fs::path& to) {
      return copier.prune_in_folder(input, entry, to);
    };
    std::tie(report.bytes_before, report.bytes_after) = copy_folder(input, made, prune_file, reporter);
    copier.expect_code_for_each_family();
  });
  fs::rename(made, place);
  if (fs::exists(place / "pyvenv.cfg")) {
    reporter.warn(
        "the scripts in a virtual environment's bin folder still start the original; run the copy's own "
        "bin/python, or move the copy to the original's place");
  }
}

void copy_pruned_file(const std::string& input, std::span<const GpuFamily> families, const Inputs& others,
                      PruneReport& report) {
  const MappedFile file(input);
  const std::string name = fs::path(input).filename();
  const bool is_zip = is_zip_name(input);
  if (!is_zip && has_many_files(input))
    throw_error(input, " is an archive that is not a wheel or a zip file; unpack it, and prune the folder");
  // Installers read a wheel's tags from its name, so a wheel can be put into a folder under the name that it has.
  if (is_zip && !is_zip_name(report.output)) report.output = fs::path(report.output) / name;
  const fs::path spelt = report.output;
  const fs::path place = resolved_path(fs::absolute(spelt).parent_path()) / spelt.filename();
  Inputs({input}).expect_outside(place);
  if (!spelt.has_filename() || (fs::exists(place) && !fs::is_regular_file(place)))
    throw_error("cannot write ", report.output, ": it is not a regular file");
  others.expect_none_in(place);
  const ScratchFolder work(place.parent_path());
  const fs::path made = work.path() / "copy";
  with_context(input, [&] {
    PrunedCopier copier(families, work.path(), report);
    const bool has_changed = is_zip ? copier.prune_wheel("", OpenFile(input), made, file.permissions())
                                    : copier.prune_named_file(name, file, made);
    copier.expect_code_for_each_family();
    if (!has_changed) write_rope(ByteRope::view_of(file.bytes()), made, file.permissions());
  });
  report.bytes_before = file.bytes().size();
  report.bytes_after = fs::file_size(made);
  fs::rename(made, place);
}

}  // namespace

PruneReport write_pruned_copy(const std::string& input, const std::string& output, std::span<const GpuFamily> families,
                              const Inputs& others, Reporter& reporter) {
  PruneReport report;
  report.output = output;
  std::error_code absent;
  fs::is_directory(input, absent) ? copy_pruned_folder(input, families, report, reporter)
                                  : copy_pruned_file(input, families, others, report);
  return report;
}

}  // namespace anyccl::release::fatbin
