// Puts communicators together. Only this layer knows all back ends.
#pragma once

#include <memory>

#include "runtime/backends/mpi/network.hpp"
#include "runtime/backends/vendor/target.hpp"
#include "runtime/comm/communicator.hpp"
#include "runtime/comm/settings.hpp"
#include "runtime/rendezvous/launcher.hpp"
#include "runtime/rendezvous/meeting.hpp"

namespace anyccl::runtime {

struct Recipe {
  Settings settings;
  vendor::Target target;
  Gpu* direct_gpu = nullptr;  // For the direct back end alone.
  std::string tuning_overrides;

  bool on_cpu() const { return !on_vendor() && direct_gpu == nullptr; }
  bool on_vendor() const { return settings.backend == BackendKind::vendor; }
  Card card(int rank, int size) const;
  size_t payload_bytes(size_t members) const;
};

// How ranks learn which of them share a host.
enum class Exchange { none, callback, mpi, folder, adopted };

// What a rank can work out, and fail at, before it meets the others.
struct Plan {
  std::shared_ptr<const Recipe> recipe;
  Exchange exchange = Exchange::none;
  std::string key;
  Card card;
  std::shared_ptr<mpi::Network> network;
};

Plan make_plan(const Settings& settings);
// For ranks that are known to be threads of this process, whatever the launcher and the environment say.
Plan make_plan_within_process(Settings settings);

// Collective.
std::unique_ptr<Communicator> create_communicator(const Plan& plan);

// For ranks that have met. `first` is rank 0's card; null if it is on this host.
std::unique_ptr<Communicator> start_on_team(std::shared_ptr<const Recipe> recipe, std::shared_ptr<Team> team,
                                            const Card* first);

}  // namespace anyccl::runtime
