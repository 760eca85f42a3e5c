// The flags of the commands that unpack, fetch or push.
#pragma once

#include "cli/release/commands.hpp"
#include "release/artifact/unpack.hpp"
#include "release/store/push.hpp"
#include "release/store/runs.hpp"

namespace anyccl::cli {

struct StoreArguments {
  std::vector<Flag> flags();
  release::store::StoreAddress address(const std::string& platform, bool is_by_run = false) const;
  Names locations(const std::string& platform) const;
  size_t checked_connections() const;

  std::string store;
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
std::unique_ptr<release::store::Store> store_to_push_to(const StoreArguments& given, const std::string& platform,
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
release::artifact::Compression compression_named(const std::string& given);

}  // namespace anyccl::cli
