#include "runtime/symmetric/node_memory.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kHeaderBytes = 4096;

}  // namespace

NodeMemory::NodeMemory(NodeGroup& node, const char* activity, size_t bytes) : arena_(node.arena()) {
  Agreement members(node, activity);
  const Extent extent = members.gather([&] {
    if (node.me() != 0) return Extent{};
    check_fits_in_memory(bytes);
    return arena_->allocate(kHeaderBytes + bytes);
  })[0];
  // All members take their reference before any returns, so the count cannot reach 0 too early.
  members.run_on_all([&] {
    mapping_ = arena_->map(extent);
    references().fetch_add(1);
  });
}

NodeMemory::~NodeMemory() {
  if (references().fetch_sub(1) == 1) arena_->release(mapping_->extent());
}

std::byte* NodeMemory::data() const { return mapping_->data() + kHeaderBytes; }

std::atomic<uint32_t>& NodeMemory::references() const {
  return *reinterpret_cast<std::atomic<uint32_t>*>(mapping_->data());
}

}  // namespace anyccl::runtime
