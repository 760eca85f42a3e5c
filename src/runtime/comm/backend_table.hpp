// The table of back ends. It has one entry for each, and nothing else in the runtime lists them.
#pragma once

#include <memory>
#include <span>

#include "runtime/backend/backend.hpp"
#include "runtime/backends/hybrid/hybrid_backend.hpp"
#include "runtime/backends/multi_host/transport.hpp"
#include "runtime/backends/vendor/target.hpp"
#include "runtime/core/settings.hpp"

namespace anyccl::runtime {

// What a back end's probe has found on this machine.
struct Resources {
  std::string title;  // The ranks compare this during the bootstrap.
  const vendor::Library* library = nullptr;
  Gpu* gpu = nullptr;
  std::string tuning_overrides{};
};

// What a back end is made from, once the bootstrap is over.
struct CreateArguments {
  const Settings& settings;
  const Resources& resources;
  std::shared_ptr<NodeGroup> node;
  std::span<const PeerInfo> all_ranks{};               // This may be empty if the node group has them all.
  std::shared_ptr<multi_host::Transport> transport{};  // This is MPI's or the caller's, if there is one.
  std::unique_ptr<Backend> base{};  // The back end that the entry builds on. A failed create() leaves it here.
  hybrid::Routing routing{};
};

struct Capabilities {
  bool on_gpu = false;
  bool uses_library = false;            // It runs on NCCL or RCCL, and so takes the `library` and `nccl_comm` options.
  bool on_library_host_memory = false;  // It takes the `host_memory` option.
  bool has_mailboxes = false;
  // Throws ANYCCL_UNSUPPORTED for a call that the back end cannot run. If this is null, it can run all.
  void (*check_collective)(const Resources&, anyccl_collective, anyccl_dtype, anyccl_op) = nullptr;
};

struct BackendEntry {
  const char* name;
  // The back end that this one wraps, if any. It is that one's probe, tuning and payload which creation then uses.
  const char* builds_on = nullptr;
  Capabilities capabilities{};
  // Finds what the back end needs, without contacting any peer, or throws the reason why it cannot be used.
  // `local_rank` picks the GPU if the settings name none.
  Resources (*probe)(const Settings& settings, int local_rank);
  // Returns the back end's settings from the environment, and throws if they are not valid.
  std::string (*read_tuning)() = nullptr;
  // The shared memory that it needs in a node group of that size. If this is null, it needs none.
  size_t (*payload_bytes)(size_t members) = nullptr;
  // All ranks call this together.
  std::unique_ptr<Backend> (*create)(CreateArguments& arguments);
};

// Returns null for an unknown name.
const BackendEntry* find_backend(std::string_view name);
// This one has no name by which to ask for it. It comes with `deterministic`, where `direct` cannot run.
const BackendEntry& ordered_backend();
// Lists the names with commas between them, for error messages.
std::string backend_names();

inline vendor::Target vendor_target(const Settings& settings, const Resources& resources) {
  return {resources.library, resources.gpu, settings.deterministic, settings.attaches};
}

}  // namespace anyccl::runtime
