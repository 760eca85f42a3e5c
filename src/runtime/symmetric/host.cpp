// The `host` provider gives CPU ranks shared memory.
#include "base/align.hpp"
#include "runtime/symmetric/node_memory.hpp"
#include "runtime/symmetric/region.hpp"

namespace anyccl::runtime {
namespace {

class HostRegion final : public Region {
 public:
  HostRegion(Agreement& agreement, size_t stride)
      : memory_(agreement.node(), agreement.activity(), stride * agreement.size()) {
    for (size_t rank = 0; rank < agreement.size(); ++rank)
      peers.push_back(reinterpret_cast<char*>(memory_.data() + rank * stride));
    base = peers[agreement.me()];
    bytes = stride;
  }

 private:
  NodeMemory memory_;
};

}  // namespace

std::shared_ptr<Region> share_on_host(Agreement& agreement, size_t bytes) {
  return std::make_shared<HostRegion>(agreement, base::round_up(bytes, 4096));
}

}  // namespace anyccl::runtime
