// The one place that chooses a communicator's back end. It does so in two steps.
//
// Before the bootstrap, a rank knows only its own settings. They decide the base back end: `shm` for CPUs, `vendor` for
// GPUs, or `direct` if the user asks for it. After the bootstrap it knows its peers too, and may wrap the base: in
// `mpi` if CPU ranks span hosts, or in `hybrid` if our own kernels are wanted beside the vendor's library. Where
// fixed bits are asked for and `hybrid` cannot start, the wrapper is `ordered`.
#pragma once

#include "runtime/comm/backend_table.hpp"

namespace anyccl::runtime {

// All that one rank decides about a communicator on its own. Communicators that are split from it share it.
struct Config {
  Settings settings;
  const BackendEntry* requested;  // This is null for "auto".
  const BackendEntry* base;
  Resources resources{};
  uint64_t generation = 0;  // It tells apart shrinks that have the same parent and ranks, and thus the same id.

  bool requests(std::string_view name) const { return requested != nullptr && requested->name == name; }
  size_t payload_bytes(size_t members) const {
    return base->payload_bytes != nullptr ? base->payload_bytes(members) : 0;
  }
};

// Chooses the base back end, and throws if the settings contradict each other. It loads nothing yet.
Config choose_config(const Settings& settings);
// Fills in the resources, or throws the reason why this machine cannot run the back end.
void probe(Config& config, int local_rank);

// Makes the base back end, and wraps it if the ranks need that. All ranks call this together. `all_ranks` and
// `transport` are as in CreateArguments.
std::unique_ptr<Backend> create_backend(const Config& config, std::shared_ptr<NodeGroup> node,
                                        std::span<const PeerInfo> all_ranks,
                                        std::shared_ptr<multi_host::Transport> transport);

// Chooses again for a back end that Backend::split has made, since the new communicator has other ranks than its
// parent.
std::unique_ptr<Backend> complete_split(const Config& config, std::unique_ptr<Backend> backend);

}  // namespace anyccl::runtime
