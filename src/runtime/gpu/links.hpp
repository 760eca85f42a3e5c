// How the GPUs of this host are linked to each other.
#pragma once

#include <optional>
#include <string>

#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

enum class LinkType { same, nvlink, xgmi, pcie, none, unknown };

struct Link {
  LinkType type = LinkType::unknown;
  std::optional<unsigned> hops{};  // Only HIP tells this.
};

// The links of a set of GPUs, in one word. `shared` means that there is only one GPU. `nvlink` and `xgmi` mean that
// every pair has such a link of its own or through a switch, with no third GPU in between.
enum class Topology { shared, nvlink, xgmi, pcie, none, mixed, unknown };

const char* name_of(LinkType type);
const char* name_of(Topology topology);

// The peer is given by its PCI address, because it may be the GPU of another process and hidden from this one.
Link link_between(const Gpu& gpu, const std::string& peer_bus_id);
// This is only what the driver claims. Some hosts lose the transfers all the same.
bool claims_peer_access(const Gpu& gpu, const Gpu& peer);

// The topology of two GPUs with this link between them.
Topology topology_of(const Link& link);
// The topology of all the links that two topologies stand for.
Topology combine(Topology first, Topology second);

// Whether it matters for their links which `count` of this host's GPUs are taken.
bool links_depend_on_choice(const GpuDriver& driver, size_t count);

}  // namespace anyccl::runtime
