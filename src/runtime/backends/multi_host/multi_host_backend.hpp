// CPU ranks on several hosts use another host back end within each host, and a transport between hosts.
#pragma once

#include "runtime/backend/host_backend.hpp"
#include "runtime/backends/multi_host/transport.hpp"

namespace anyccl::runtime::multi_host {

// `host_ids` has an entry for each rank. `local` runs on the node group of this rank's host.
std::unique_ptr<Backend> make_backend(std::unique_ptr<HostBackend> local, std::shared_ptr<Transport> transport,
                                      const std::vector<uint64_t>& host_ids);

}  // namespace anyccl::runtime::multi_host
