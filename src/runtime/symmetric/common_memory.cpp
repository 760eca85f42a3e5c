#include "runtime/symmetric/common_memory.hpp"

namespace anyccl::runtime {
namespace {

constexpr size_t kHeaderBytes = 4096;

}  // namespace

CommonMemory::CommonMemory(Team& team, const char* activity, size_t bytes) : arena_(team.arena()) {
  Agreement members(team, activity);
  const Extent extent = members.gather([&] {
    if (team.me() != 0) return Extent{};
    check_fits_in_memory(bytes);
    return arena_->allocate(kHeaderBytes + bytes);
  })[0];
  // Nobody can let go before all hold it.
  members.together([&] {
    mapping_ = arena_->map(extent);
    holders().fetch_add(1);
  });
}

CommonMemory::~CommonMemory() {
  if (holders().fetch_sub(1) == 1) arena_->release(mapping_->extent());
}

std::byte* CommonMemory::data() const { return mapping_->data() + kHeaderBytes; }

std::atomic<uint32_t>& CommonMemory::holders() const {
  return *reinterpret_cast<std::atomic<uint32_t>*>(mapping_->data());
}

}  // namespace anyccl::runtime
