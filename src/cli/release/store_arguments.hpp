// The flags of the commands that unpack, fetch or push.
#pragma once

#include "cli/release/project.hpp"
#include "release/artifact/unpack.hpp"
#include "release/store/push.hpp"
#include "release/store/runs.hpp"
#include "release/store/selection.hpp"

namespace anyccl::cli {

struct StoreArguments {
  // `connections_flag` is the name that TheRock's script has for --connections, if it has one.
  std::vector<Flag> flags(const std::string& connections_flag = "");
  release::store::StoreAddress address(const std::string& platform, bool is_by_run = false) const;
  Names locations(const std::string& platform) const;
  // Returns the one location that TheRock's scripts would use, which depends on the workflow that is running.
  std::string location_in_this_workflow(const std::string& platform, bool is_by_run = false) const;
  size_t checked_connections() const;

  std::string store;
  std::string staging_folder;
  std::string run_id;
  std::string repository;
  std::string cache;
  int connections = 8;
};

struct PushArguments {
  std::vector<Flag> flags();
  release::store::PushOptions options(const StoreArguments& place) const;

  bool overwrite = false;
  bool trusts_shards = false;
};

// The store must be named, so that nobody pushes to TheRock's buckets by default.
std::unique_ptr<release::store::WritableStore> store_to_push_to(const StoreArguments& given,
                                                                const std::string& platform,
                                                                release::store::DownloadCache& cache,
                                                                release::Reporter& reporter);
void print_pushed(const std::vector<release::store::Pushed>& pushed, const std::string& location, bool json);

struct UnpackArguments {
  std::vector<Flag> flags();
  release::artifact::UnpackMode mode() const;
  release::artifact::UnpackTotals limits() const;

  std::string output;
  bool flatten = false;
  bool bootstrap = false;
  std::string most_bytes;
  int most_members = static_cast<int>(release::artifact::UnpackTotals().members);
};

Flag compression_flag(std::string& value);
Flag compression_level_flag(std::string& value);
release::artifact::Compression compression_named(const std::string& given, const std::string& level = "");

// The flags with which TheRock's artifact_manager.py chooses GPU families.
struct ScriptFamilyArguments {
  std::vector<Flag> flags();
  // Returns the families and targets to take besides the generic archives.
  Names resolve(const Project& project) const;

  Names families;
  Names targets;
  bool is_generic_only = false;
  bool expands = false;
};

// Chooses among the build's archives by `selection` and the build's own records, and reports the warnings.
std::vector<release::store::StoredFile> archives_of(const release::store::StoredBuild& build,
                                                    release::store::ArchiveSelection& selection,
                                                    release::Reporter& reporter);

}  // namespace anyccl::cli
