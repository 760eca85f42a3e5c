#include "release/fatbin/split.hpp"

#include <algorithm>
#include <set>

#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/databases.hpp"
#include "release/fatbin/host_rewrite.hpp"
#include "release/files/folders.hpp"
#include "release/files/inputs.hpp"
#include "release/files/mapped_file.hpp"
#include "release/support/lists.hpp"
#include "release/support/parallel.hpp"

namespace anyccl::release::fatbin {
namespace {

namespace fs = std::filesystem;
using artifact::kGeneric;

// Units are compressed in parallel, in memory, in batches of up to this size. A larger unit is streamed straight to its
// files.
constexpr uint64_t kBatchBytes = uint64_t{32} << 20;

std::string group_of(const SplitRequest& request) {
  std::string group = request.group;
  if (group.empty()) {
    const auto name = artifact::ArtifactName::parse(fs::canonical(request.artifact).filename().string());
    if (!name)
      throw_error(request.artifact, " is not named NAME_COMPONENT_FAMILY; give --artifact-prefix NAME_COMPONENT");
    group = name->group();
  }
  if (group.find_first_of("/@") != std::string::npos) throw_error("'", group, "' cannot begin an artifact's name");
  return group;
}

uint64_t expanded_size(const Unit& unit) {
  return unit.codes.empty() ? 0 : unit.codes.back().offset + unit.codes.back().size;
}

class Splitter {
 public:
  Splitter(const SplitRequest& request, fs::path staging)
      : request_(request), group_(group_of(request)), staging_(std::move(staging)) {
    for (const std::string& target : request.targets) targets_.insert(processor_of(base::lower_case(target)));
  }

  // Returns the artifacts that it has made in the staging folder.
  SplitReport run() {
    std::vector<std::string> prefixes = artifact::read_manifest(request_.artifact);
    const auto is_absent = [&](const fs::path& prefix) { return !fs::exists(request_.artifact / prefix); };
    if (request_.as_kpack_script) std::erase_if(prefixes, is_absent);
    shards_[kGeneric].prefixes = prefixes;
    fs::create_directory(folder_of(kGeneric));
    // The prefixes go in alphabetical order, because a .kpack is put under the first prefix that has code for it.
    std::ranges::sort(prefixes);
    for (const std::string& prefix : prefixes) {
      for (const std::string& path : artifact::list_prefix(request_.artifact, prefix, prefixes)) place(prefix, path);
    }
    // A library may have databases only for other GPUs, and TheRock's build must then go on.
    const bool needs_code = !request_.as_kpack_script || !binaries_.empty();
    if (needs_code && dropped_code_ && shards_.size() == 1)
      throw_error("it has no code for ", base::join(request_.targets, " or "));

    SplitReport report{{}, binaries_.size()};
    std::set<std::string> absent = targets_;
    for (auto& [architecture, shard] : shards_) {
      absent.erase(processor_of(architecture));
      if (shard.kpack) shard.kpack->finish();
      artifact::write_manifest(folder_of(architecture), shard.prefixes);
      report.artifacts.push_back({folder_of(architecture), architecture, shard.code_objects, shard.files});
    }
    if (dropped_code_) report.absent_targets.assign(absent.begin(), absent.end());
    verify();
    return report;
  }

 private:
  struct Shard {
    std::vector<std::string> prefixes;
    std::optional<KpackWriter> kpack;
    fs::path kpack_path;
    size_t code_objects = 0;
    size_t files = 0;
  };

  struct Binary {
    std::string prefix;
    std::string path;  // Relative to the prefix.
  };

  fs::path folder_of(const std::string& architecture) const { return staging_ / (group_ + "_" + architecture); }
  std::string kpack_name(std::string_view architecture) const {
    return base::concat(".kpack/", group_, "_", architecture, ".kpack");
  }
  bool is_wanted(const std::string& architecture) const {
    return targets_.empty() || targets_.contains(processor_of(architecture));
  }

  // Returns the path for a file in an architecture's artifact, and creates its folders.
  fs::path destination(const std::string& architecture, const std::string& prefix, const std::string& path) {
    std::vector<std::string>& prefixes = shards_[architecture].prefixes;
    if (std::ranges::count(prefixes, prefix) == 0) prefixes.push_back(prefix);
    fs::path result = folder_of(architecture) / prefix / path;
    fs::create_directories(result.parent_path());
    return result;
  }

  void place(const std::string& prefix, const std::string& path) {
    const fs::path source = fs::path(request_.artifact) / prefix / path;
    const fs::file_status status = fs::symlink_status(source);
    if (fs::is_directory(status)) {
      if (!request_.as_kpack_script && fs::is_empty(source)) fs::create_directory(destination(kGeneric, prefix, path));
      return;
    }
    std::string architecture = kGeneric;
    const bool may_move = !request_.as_kpack_script || !fs::is_symlink(status);
    for (const std::string& database : request_.databases) {
      if (may_move && architecture == kGeneric) architecture = database_processor(database, path).value_or(kGeneric);
    }
    if (architecture != kGeneric && !is_wanted(architecture)) {
      dropped_code_ = true;
      return;
    }
    const fs::path target = destination(architecture, prefix, path);
    ++shards_[architecture].files;
    if (fs::is_symlink(status)) return fs::copy_symlink(source, target);
    const MappedFile file(source);
    with_context(source.string(), [&] {
      const std::unique_ptr<FatBinary> binary = architecture == kGeneric ? FatBinary::open(file.bytes()) : nullptr;
      if (!binary) return static_cast<void>(fs::copy_file(source, target));
      split_binary(*binary, binaries_.emplace_back(Binary{prefix, path}), target, file.permissions());
    });
  }

  void split_binary(const FatBinary& binary, const Binary& place, const fs::path& target, mode_t permissions) {
    std::string search_path;
    for (auto depth = std::ranges::count(place.path, '/'); depth > 0; --depth) search_path += "../";
    const Marker marker{{search_path + kpack_name(Marker::kArchitecture)}, place.prefix + "/" + place.path};
    base::NewFile host(target, permissions);
    host_part(binary, marker).write_to([&](Bytes piece) { host.append(piece); });
    host.commit();

    const std::vector<Unit>& units = binary.units;
    for (size_t first = 0, end = 0; first < units.size(); first = end) {
      uint64_t bytes = expanded_size(units[end++]);
      while (end < units.size() && (bytes += expanded_size(units[end])) <= kBatchBytes) ++end;
      const bool in_memory = end - first > 1 && request_.scheme == KpackScheme::zstd;
      std::vector<std::vector<std::string>> frames(end - first);
      if (in_memory) for_each_in_parallel(end - first, [&](size_t i) { frames[i] = compress_codes(units[first + i]); });
      for (size_t i = first; i < end; ++i) pack(units[i], marker.key(i), place.prefix, frames[i - first]);
    }
  }

  void store(BundleReader& reader, const Code& code, const Sink& sink) const {
    if (request_.scheme == KpackScheme::none) return reader.read(code, sink);
    Compressor compressor(code.size, sink);
    reader.read(code, [&](Bytes piece) { compressor.add(piece); });
  }

  std::vector<std::string> compress_codes(const Unit& unit) const {
    std::vector<std::string> frames;
    BundleReader reader(unit);
    for (const Code& code : unit.codes) {
      std::string& frame = frames.emplace_back();
      if (is_wanted(code.architecture)) store(reader, code, [&](Bytes piece) { frame += piece; });
    }
    return frames;
  }

  // `frames` either is empty, or holds the unit's codes already compressed.
  void pack(const Unit& unit, const std::string& key, const std::string& prefix,
            const std::vector<std::string>& frames) {
    BundleReader reader(unit);
    for (size_t i = 0; i < unit.codes.size(); ++i) {
      const Code& code = unit.codes[i];
      if (code.architecture == kGeneric) throw_error("a bundle has code for an architecture named generic");
      dropped_code_ |= !is_wanted(code.architecture);
      if (!is_wanted(code.architecture)) continue;
      Shard& shard = shards_[code.architecture];
      if (!shard.kpack) {
        shard.kpack_path = destination(code.architecture, prefix, kpack_name(code.architecture));
        shard.kpack.emplace(shard.kpack_path, group_, code.architecture, request_.scheme);
      }
      if (request_.as_kpack_script) add_new(shard.prefixes, {prefix});
      ++shard.code_objects;
      shard.kpack->add(key, prefix, code.size,
                       [&](const Sink& sink) { frames.empty() ? store(reader, code, sink) : sink(frames[i]); });
    }
  }

  // Checks the result as it will be once it is installed, with all prefixes merged into one tree.
  void verify() const {
    std::map<std::string, MappedFile> files;
    std::map<std::string, Kpack> kpacks;
    for (const auto& [architecture, shard] : shards_) {
      if (!shard.kpack) continue;
      const MappedFile& file = files.try_emplace(architecture, shard.kpack_path).first->second;
      kpacks.try_emplace(kpack_name(architecture), file.bytes());
    }
    for (const Binary& binary : binaries_) {
      const fs::path source = fs::path(request_.artifact) / binary.prefix / binary.path;
      const MappedFile original(source);
      const MappedFile host(folder_of(kGeneric) / binary.prefix / binary.path);
      const auto find = [&](const std::string& path) -> const Kpack* {
        const auto found = kpacks.find((fs::path(binary.path).parent_path() / path).lexically_normal());
        return found != kpacks.end() ? &found->second : nullptr;
      };
      with_context(source.string(), [&] {
        verify_split(
            *FatBinary::open(original.bytes()), host.bytes(),
            [&](const Code& code) { return is_wanted(code.architecture); }, find);
      });
    }
  }

  const SplitRequest& request_;
  std::string group_;
  fs::path staging_;
  std::set<std::string> targets_;
  std::map<std::string, Shard> shards_;
  std::vector<Binary> binaries_;
  bool dropped_code_ = false;
};

}  // namespace

SplitReport split_artifact(const SplitRequest& request, const std::vector<std::string>& other_inputs) {
  // The manifest and the prefixes may be links that lead out of the artifact's folder.
  Names inputs = {request.artifact, fs::path(request.artifact) / artifact::kManifest};
  for (const std::string& prefix : artifact::read_manifest(request.artifact))
    inputs.push_back(fs::path(request.artifact) / prefix);
  std::erase_if(inputs, [](const std::string& input) { return !fs::exists(input); });
  add_new(inputs, other_inputs);
  const Inputs protected_inputs(inputs);
  protected_inputs.expect_outside(request.output);
  const fs::path output = resolved_path(request.output);
  const ScratchFolder staging(output);
  SplitReport report = Splitter(request, staging.path()).run();

  for (const SplitReport::Artifact& made : report.artifacts) {
    const fs::path place = output / fs::path(made.path).filename();
    protected_inputs.expect_none_in(place);
    // The generic artifact's manifest is the output that TheRock declares to Ninja, so cleaning leaves that folder
    // without one.
    const bool may_be_cleaned =
        request.as_kpack_script && made.architecture == "generic" && fs::is_directory(fs::symlink_status(place));
    if (!may_be_cleaned) artifact::expect_replaceable(place);
  }
  for (SplitReport::Artifact& made : report.artifacts) {
    const fs::path name = fs::path(made.path).filename();
    artifact::replace_folder(made.path, output / name);
    made.path = request.output / name;
  }
  return report;
}

}  // namespace anyccl::release::fatbin
