#include "runtime/comm/intercept.hpp"

#include <deque>

#include "base/reused.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/comm/create.hpp"
#include "runtime/comm/group.hpp"

using namespace anyccl::runtime;

namespace {

struct InterceptedCalls {
  std::vector<InterceptedCall> calls;
  std::deque<UnevenParts> parts;  // The calls point into this, whose elements never move.

  void add(anyccl_intercepted_call& given) {
    Communicator& communicator = unwrap("intercept", given.comm);
    if (!communicator.config()->settings.attaches)
      fail(ANYCCL_INVALID_ARGUMENT, "intercept: the communicator is not from anyccl_comm_attach");
    const anyccl_call* described = non_null("intercept", "call", given.call);
    anyccl_call upgraded = ANYCCL_CALL_INIT;
    if (described->struct_size != sizeof upgraded) {
      copy_known_fields("call", described, &upgraded, sizeof upgraded, "ANYCCL_CALL_INIT");
      described = &upgraded;
    }
    calls.push_back({&communicator, call_of(*described, communicator.size()), &given});
  }

  Call call_of(const anyccl_call& given, int size) {
    check_collective(given.collective);
    const bool is_uneven = traits(given.collective).uneven;
    if (is_uneven ? given.collective != ANYCCL_ALL_TO_ALL_V : given.collective == ANYCCL_BARRIER)
      fail(ANYCCL_INVALID_ARGUMENT, "intercept: neither NCCL nor RCCL has ", traits(given.collective).name);
    Call call = without_unused_arguments({given.collective, given.in, given.out, given.count, given.dtype,
                                          in_table(kOpNames, given.op) ? given.op : kPreMulSum, given.root, given.peer,
                                          given.stream});
    check_type_and_ranks(call, size);
    if (!is_uneven) return call;
    UnevenParts& own = parts.emplace_back();
    read_parts(call, "send_counts", given.send_counts, given.send_offsets, size, own.in);
    read_parts(call, "recv_counts", given.recv_counts, given.recv_offsets, size, own.out);
    call.count = 0;
    call.uneven = &own;
    return call;
  }
};

void attach(const anyccl_options* options, int max_blocks, std::vector<int> local_ranks, anyccl_comm** out) {
  *non_null("comm_attach", "out", out) = nullptr;
  Group::check_closed("comm_attach");
  Settings settings = read_settings(upgrade_options(options));
  if (settings.nccl_comm == nullptr || settings.id.empty())
    fail(ANYCCL_INVALID_ARGUMENT, "comm_attach: the options `nccl_comm` and `id` must be set");
  if (max_blocks < 0) fail(ANYCCL_INVALID_ARGUMENT, "comm_attach: `max_blocks` is ", max_blocks);
  settings.max_blocks = static_cast<size_t>(max_blocks);
  std::unique_ptr<Communicator> communicator =
      create_communicator(plan_attachment(std::move(settings), std::move(local_ranks)));
  communicator->queued()->queue()->leave_to_program();
  *out = communicator.release();
}

}  // namespace

anyccl_status anyccl_comm_attach(const anyccl_options* options, int max_blocks, anyccl_comm** out) {
  return guarded([&] { attach(options, max_blocks, {}, out); });
}

anyccl_status anyccl_comm_attach_on_host(const anyccl_options* options, int max_blocks, const int* ranks, size_t count,
                                         anyccl_comm** out) {
  return guarded([&] {
    if (count == 0) fail(ANYCCL_INVALID_ARGUMENT, "comm_attach_on_host: `count` is 0");
    attach(options, max_blocks, {non_null("comm_attach_on_host", "ranks", ranks), ranks + count}, out);
  });
}

anyccl_status anyccl_intercept(anyccl_intercepted_call* calls, size_t count, void (*forward)(void*), void* context) {
  return guarded([&] {
    const anyccl::base::Reused<InterceptedCalls> list;
    list->calls.clear();
    if (!list->parts.empty()) list->parts.clear();
    for (size_t i = 0; i < count; ++i) list->add(non_null("intercept", "calls", calls)[i]);
    run_intercepted(list->calls, non_null("intercept", "forward", forward), context);
  });
}

anyccl_status anyccl_comm_finish(anyccl_comm* comm) {
  return guarded([&] {
    const Communicator& communicator = unwrap("comm_finish", comm);
    if (communicator.queued() == nullptr || communicator.queued()->queue()->await_calls()) return;
    communicator.node().throw_if_faulted();
  });
}

anyccl_status anyccl_comm_stop(anyccl_comm* comm) {
  return guarded([&] { unwrap("comm_stop", comm).stop(); });
}
