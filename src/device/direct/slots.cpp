// The kernel of the `ordered` back end. It reduces values that a vendor's library has already brought to this GPU, so
// it waits for nobody, and takes any number of ranks.
#define ANYCCL_FLAT_GRID
#include "anyccl/device/formats.hpp"
#include "device/direct/access.hpp"
#include "device/direct/slot_arguments.hpp"

using namespace anyccl::device;
using namespace anyccl::device::direct;

namespace {

ANYCCL_DEVICE Pack load_from(const SlotArguments& call, int rank, uint32_t pack) {
  char* const data = rank == call.rank ? call.own : call.slots + static_cast<size_t>(rank) * call.stride;
  return load<Unaligned>({data, call.bytes}, pack);
}

template <class Format>
ANYCCL_DEVICE Pack fold_pack(const SlotArguments& call, uint32_t pack) {
  Values<Format> values(load_from(call, 0, pack));
  ANYCCL_KEEP_ROLLED
  for (int rank = 1; rank < call.size; ++rank) values.combine(load_from(call, rank, pack), call.op);
  return values.finish(call.op, call.size);
}

}  // namespace

#if defined(ANYCCL_ON_HOST)
extern "C"
    __attribute__((visibility("default")))
#else
extern "C" ANYCCL_KERNEL
#endif
    void
    anyccl_fold_slots(const SlotArguments call) {
  const Span out{call.out, call.bytes};
  const uint32_t step = block_count() * thread_count();
  ANYCCL_KEEP_ROLLED
  for (uint32_t pack = block_index() * thread_count() + thread_index(); out.has(pack); pack += step) {
    const Pack result =
        with_format(call.dtype, [&](auto format) ANYCCL_INLINED { return fold_pack<decltype(format)>(call, pack); });
    Unaligned::store(out, pack, result);
  }
}
