// Creates communicators. The ranks first learn each other's PeerInfo, those of each host then form a node group, and
// choose.hpp puts a back end on it.
#pragma once

#include <memory>

#include "runtime/backends/mpi/creation.hpp"
#include "runtime/comm/choose.hpp"
#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

// How the ranks exchange their PeerInfo between hosts. With `none`, all must be on one host.
enum class BootstrapMethod { none, callback, mpi, folder, adopted };

// All that a rank can work out, or fail at, before it contacts the others.
struct BootstrapPlan {
  std::shared_ptr<const Config> config{};
  BootstrapMethod method = BootstrapMethod::none;
  std::string key;
  PeerInfo info{};
  std::shared_ptr<mpi::Creation> through_mpi{};
  std::shared_ptr<multi_host::Transport> callers_transport{};
  std::vector<int> local_ranks{};  // The ranks of this host, if they attach to a communicator that has others.
};

// If this fails, it tells the ranks that are waiting for this one.
BootstrapPlan plan_bootstrap(const anyccl_options& options);
// For ranks that are known to be threads of this process, whatever the launcher and the environment say.
BootstrapPlan plan_bootstrap_within_process(Settings settings);
// For anyccl_comm_attach. The ranks meet on this host, since the program's communicator must carry nothing of ours
// before all of them are known to attach.
BootstrapPlan plan_attachment(Settings settings, std::vector<int> local_ranks);

// All ranks call this together.
std::unique_ptr<Communicator> create_communicator(const BootstrapPlan& plan);

// The last step of making any communicator. It waits until all ranks on this host have their back ends, so that one
// rank's failure is a failure of the same call on the others.
std::unique_ptr<Communicator> finish_creation(std::unique_ptr<Backend> backend, std::shared_ptr<const Config> config);

// Makes this rank's PeerInfo for a new communicator. Rank 0's also gets a new unique id from the vendor's library.
PeerInfo own_peer_info(const Config& config, int rank, int size);

}  // namespace anyccl::runtime
