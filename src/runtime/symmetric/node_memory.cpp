#include "runtime/symmetric/node_memory.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kHeaderBytes = 4096;

}  // namespace

struct NodeMemory::Header {
  std::atomic<uint32_t> references;  // Arena::drop_reference() expects this first.
  uint64_t forks;                    // Arena::forks() at the allocation.
  // For each member that holds a reference, one more than the number of its process.
  std::array<std::atomic<uint32_t>, kMaxMembers> holders;
};

NodeMemory::NodeMemory(NodeGroup& node, const char* activity, size_t bytes) : arena_(node.arena()), me_(node.me()) {
  static_assert(sizeof(Header) <= kHeaderBytes);
  Agreement members(node, activity);
  try {
    const Extent extent = members.gather([&] {
      if (node.me() != 0) return Extent{};
      check_fits_in_memory(bytes);
      take_reference(arena_->allocate(kHeaderBytes + bytes));
      header().forks = arena_->forks();
      return mapping_->extent();
    })[0];
    // All members take their reference before any returns, so the count cannot reach 0 too early.
    members.run_on_all([&] {
      if (!mapping_) take_reference(arena_->map(extent));
    });
  } catch (...) {
    if (mapping_) header().holders[me_].store(0);
    if (mapping_ && node.me() == 0 && node.faulted()) {
      node.drop_reference_at_end(mapping_->extent());
    } else if (mapping_) {
      arena_->drop_reference(*mapping_);
    }
    throw;
  }
}

// Dead members never let go, so their references are dropped here. This member's own goes last, because the memory may
// be in use for something else right after that.
NodeMemory::~NodeMemory() {
  header().holders[me_].store(0);
  for (std::atomic<uint32_t>& holder : header().holders) {
    const uint32_t process = holder.load();
    if (process != 0 && !arena_->pid_of(process - 1) && holder.exchange(0) != 0) header().references.fetch_sub(1);
  }
  if (header().references.fetch_sub(1) == 1) arena_->release_from_program(*mapping_, header().forks);
}

NodeMemory::Header& NodeMemory::header() const { return *reinterpret_cast<Header*>(mapping_->data()); }

std::byte* NodeMemory::data() const { return mapping_->data() + kHeaderBytes; }

void NodeMemory::take_reference(std::shared_ptr<Mapping> mapping) {
  mapping_ = std::move(mapping);
  header().references.fetch_add(1);
  header().holders[me_].store(arena_->process() + 1);
}

}  // namespace anyccl::runtime
