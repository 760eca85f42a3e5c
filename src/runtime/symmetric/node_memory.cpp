#include "runtime/symmetric/node_memory.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kHeaderBytes = 4096;

}  // namespace

NodeMemory::NodeMemory(NodeGroup& node, const char* activity, size_t bytes) : arena_(node.arena()) {
  Agreement members(node, activity);
  try {
    const Extent extent = members.gather([&] {
      if (node.me() != 0) return Extent{};
      check_fits_in_memory(bytes);
      take_reference(arena_->allocate(kHeaderBytes + bytes));
      return mapping_->extent();
    })[0];
    // All members take their reference before any returns, so the count cannot reach 0 too early.
    members.run_on_all([&] {
      if (!mapping_) take_reference(arena_->map(extent));
    });
  } catch (...) {
    if (mapping_ && node.me() == 0 && node.faulted()) {
      node.drop_reference_at_end(mapping_->extent());
    } else if (mapping_) {
      arena_->drop_reference(*mapping_);
    }
    throw;
  }
}

NodeMemory::~NodeMemory() { arena_->drop_reference(*mapping_); }

std::byte* NodeMemory::data() const { return mapping_->data() + kHeaderBytes; }

void NodeMemory::take_reference(std::shared_ptr<Mapping> mapping) {
  mapping_ = std::move(mapping);
  reinterpret_cast<std::atomic<uint32_t>*>(mapping_->data())->fetch_add(1);
}

}  // namespace anyccl::runtime
