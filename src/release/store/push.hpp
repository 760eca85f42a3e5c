#pragma once

#include "release/store/push_record.hpp"

namespace anyccl::release::store {

struct PushOptions {
  bool overwrite = false;
  bool trusts_shards = false;  // If set, the shards' host code is not compared.
  size_t connections = 8;
  std::vector<PushRecord> records = {};
  // Archives that the caller has just packed, which therefore need not be read for damage.
  Names just_packed = {};
};

struct Pushed {
  enum class Outcome { uploaded, already_there, same_host_code };

  std::string name;
  uint64_t bytes = 0;
  Outcome outcome = Outcome::uploaded;
};

// Checks all archives before it uploads any. It throws if one is broken, if a name is taken by other content, or if the
// host code of two shards differs.
std::vector<Pushed> push_archives(WritableStore& store, const Names& archives, const PushOptions& options,
                                  Reporter& reporter);

}  // namespace anyccl::release::store
