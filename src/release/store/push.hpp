#pragma once

#include "release/store/store.hpp"

namespace anyccl::release::store {

struct PushOptions {
  bool overwrite = false;
  bool trusts_shards = false;  // Host code is not compared.
  size_t connections = 8;
};

struct Pushed {
  enum class Outcome { uploaded, already_there, same_host_code };

  std::string name;
  uint64_t bytes = 0;
  Outcome outcome = Outcome::uploaded;
};

// Refuses, before it uploads anything, other content under a name that is taken, and shards whose host code differs.
std::vector<Pushed> push_archives(Store& store, const Names& archives, const PushOptions& options, Reporter& reporter);

}  // namespace anyccl::release::store
