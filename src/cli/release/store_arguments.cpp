#include "cli/release/store_arguments.hpp"

#include <array>

#include "base/environment.hpp"
#include "cli/release/json_report.hpp"
#include "release/input/size.hpp"

namespace anyccl::cli {

using namespace release::store;
using base::environment;
using release::artifact::Compression;
using release::artifact::UnpackMode;

namespace {

std::string run_at(const StoreAddress& where, const std::string& given) {
  std::optional<std::string> run = given.empty() ? environment("THEROCK_RUN_ID") : given;
  if (!run) run = environment("GITHUB_RUN_ID");
  if (where.store.empty() && !run) throw UsageError("say where the artifacts are, with --store or --run-id");
  return run.value_or("local");
}

}  // namespace

std::vector<Flag> StoreArguments::flags(const std::string& connections_flag) {
  return {
      {"--store", "LOCATION", "A folder, s3://BUCKET/PREFIX or a URL; it may have {run} and {platform} in it", &store},
      {"--local-staging-dir", "DIR", "A folder with a store for each run (default: THEROCK_LOCAL_STAGING_DIR)",
       &staging_folder},
      {"--run-id", "ID", "The run of CI (default: THEROCK_RUN_ID, GITHUB_RUN_ID or local)", &run_id},
      {"--repo,--run-github-repo", "OWNER/NAME",
       "The run's repository (ROCm/TheRock); without --store, it picks one of TheRock's buckets", &repository},
      {"--download-cache-dir", "DIR", "The cache (default: ANYCCL_CACHE_DIR)", &cache},
      {connections_flag.empty() ? "--connections" : "--connections," + connections_flag, "N", "Transfers at once (8)",
       &connections}};
}

StoreAddress StoreArguments::address(const std::string& platform, bool is_by_run) const {
  StoreAddress result{store, repository.empty() ? kTheRock : repository, platform_named(platform)};
  if (store.empty()) result.store = staging_folder;
  if (result.store.empty()) result.store = environment("THEROCK_LOCAL_STAGING_DIR").value_or("");
  is_by_run = is_by_run || store.empty() || !run_id.empty();
  if (is_by_run && !result.store.empty() && result.store.find("{run}") == std::string::npos &&
      result.store.find("{commit}") == std::string::npos)
    result.store += result.store.ends_with('/') ? "{run}-{platform}" : "/{run}-{platform}";
  return result;
}

Names StoreArguments::locations(const std::string& platform) const {
  const StoreAddress where = address(platform);
  return as_usage([&] { return locations_of(where, run_at(where, run_id)); });
}

std::string StoreArguments::location_in_this_workflow(const std::string& platform, bool is_by_run) const {
  StoreAddress where = address(platform, is_by_run);
  if (repository.empty()) where.repository = environment("GITHUB_REPOSITORY").value_or(kTheRock);
  where.uses_key = true;
  return as_usage([&] { return release::store::location_in_this_workflow(where, run_at(where, run_id)); });
}

size_t StoreArguments::checked_connections() const {
  if (connections < 1 || connections > 64) throw UsageError("--connections must be from 1 to 64");
  return static_cast<size_t>(connections);
}

std::vector<Flag> PushArguments::flags() {
  return {{"--overwrite", "", "Replace what is there under the same name", &overwrite},
          {"--trust-shards", "", "Do not compare the shards' host code", &trusts_shards}};
}

PushOptions PushArguments::options(const StoreArguments& place) const {
  return {overwrite, trusts_shards, place.checked_connections()};
}

std::unique_ptr<WritableStore> store_to_push_to(const StoreArguments& given, const std::string& platform,
                                                DownloadCache& cache, release::Reporter& reporter) {
  if (given.address(platform).store.empty()) throw UsageError("say where the artifacts go, with --store");
  const std::string location = given.locations(platform)[0];
  if (const std::string lowered = base::lower_case(location);
      lowered.starts_with("http://") || lowered.starts_with("https://"))
    throw UsageError(public_url(location) + " can only be read; push to a folder, or to s3://BUCKET/PREFIX");
  return open_writable_store(location, cache, reporter);
}

void print_pushed(const std::vector<Pushed>& pushed, const std::string& location, bool json) {
  constexpr std::array kKeys = {"uploaded", "already-there", "same-host-code"};
  constexpr std::array kWords = {"uploaded", "already there", "another shard's is there, with the same host code"};
  std::vector<Json> list;
  for (const auto& [name, bytes, outcome] : pushed) {
    const auto index = static_cast<size_t>(outcome);
    list.push_back(Json::object({{"name", name}, {"bytes", bytes}, {"outcome", kKeys[index]}}));
    if (!json) print_line(base::concat(name, " (", size_text(bytes), "): ", kWords[index]));
  }
  if (json) print_json_report(Json::object({{"location", location}, {"archives", list}}));
}

std::vector<Flag> UnpackArguments::flags() {
  return {{"-o,--output-dir", "DIR", "Where the files go", &output, true},
          {"--flatten", "", "Merge all into one installation, without their prefixes", &flatten},
          {"--bootstrap", "", "Merge all into a build folder, and mark their prefixes as prebuilt", &bootstrap},
          {"--max-size", "SIZE", "Refuse to unpack more (1T)", &most_bytes},
          {"--max-members", "N", "Refuse to unpack more files (5000000)", &most_members}};
}

UnpackMode UnpackArguments::mode() const {
  if (flatten && bootstrap) throw UsageError("give --flatten or --bootstrap, not both");
  if (output.empty()) throw UsageError("-o needs a folder");
  return flatten ? UnpackMode::flatten : bootstrap ? UnpackMode::bootstrap : UnpackMode::extract;
}

release::artifact::UnpackTotals UnpackArguments::limits() const {
  if (most_members < 1) throw UsageError("--max-members must be at least 1");
  release::artifact::UnpackTotals totals{.members = static_cast<uint64_t>(most_members)};
  if (!most_bytes.empty()) totals.bytes = as_usage([&] { return release::parse_size("--max-size", most_bytes); });
  return totals;
}

Flag compression_flag(std::string& value) {
  return {"--compression,--compression-type", "HOW", "zstd (default) or xz", &value};
}

Flag compression_level_flag(std::string& value) {
  return {"--compression-level", "N", "Up to 22 for zstd (3), and from 0 to 9 for xz (6)", &value};
}

Compression compression_named(const std::string& given, const std::string& level) {
  const std::string name = base::lower_case(given);
  if (!release::has({"", "zstd", "zst", "xz"}, name))
    throw UsageError("--compression takes zstd or xz, not '" + given + "'");
  const bool is_xz = name == "xz";
  const std::optional<int> number = base::parse_number<int>(level);
  if (!level.empty() && (!number || *number > (is_xz ? 9 : 22) || (is_xz && *number < 0)))
    throw UsageError("--compression-level takes a number up to 22 for zstd, and from 0 to 9 for xz, not '" + level +
                     "'");
  return {is_xz ? Compression::Format::xz : Compression::Format::zstd, number};
}

std::vector<Flag> ScriptFamilyArguments::flags() {
  return {{"--amdgpu-families", "LIST", "Families, besides the generic archives", &families},
          {"--amdgpu-targets", "LIST", "Targets, besides the generic archives", &targets},
          {"--expand-family-to-targets", "", "A family includes its targets", &expands},
          {"--generic-only", "", "Only the generic archives", &is_generic_only}};
}

Names ScriptFamilyArguments::resolve(const Project& project) const {
  Names names = items_of(families);
  if (is_generic_only && !names.empty()) throw UsageError("give --amdgpu-families or --generic-only, not both");
  if (is_generic_only) return {};
  if (expands) {
    // A checkout of TheRock may know GPUs that the built-in table does not.
    const std::string own =
        std::filesystem::path(project.topology.file).parent_path() / "cmake/therock_amdgpu_targets.cmake";
    const bool uses_own = project.topology.families_file.empty() && std::filesystem::exists(own);
    release::add_new(names,
                     (uses_own ? release::topology::read_cmake_families(own) : project.families).targets_of(names));
  }
  release::add_new(names, items_of(targets));
  return names;
}

std::vector<StoredFile> archives_of(const StoredBuild& build, ArchiveSelection& selection,
                                    release::Reporter& reporter) {
  const SelectedArchives selected = release::with_context(build.store->location(), [&] {
    selection.records = read_push_records(*build.store, build.files);
    return select_archives(build.files, selection);
  });
  for (const std::string& warning : selected.warnings) reporter.warn(warning);
  return selected.archives;
}

}  // namespace anyccl::cli
