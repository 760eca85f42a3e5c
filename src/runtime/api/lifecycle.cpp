#include <algorithm>

#include "base/hash.hpp"
#include "runtime/api/all_ranks.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/backends/multi_host/callers_transport.hpp"
#include "runtime/bootstrap/local_bootstrap.hpp"
#include "runtime/bootstrap/peer_info.hpp"
#include "runtime/comm/create.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/shrink.hpp"
#include "runtime/comm/split.hpp"

using namespace anyccl::runtime;

namespace {

std::string random_id() {
  return anyccl::base::hex(anyccl::base::random_token()) + anyccl::base::hex(anyccl::base::random_token());
}

void write_id(const std::string& text, char* id) { id[text.copy(id, ANYCCL_ID_BYTES - 1)] = '\0'; }

const Communicator* peek(const anyccl_comm* comm) { return static_cast<const Communicator*>(comm); }

void clear_results(const char* function, int size, anyccl_comm** out) {
  if (size < 1) fail(ANYCCL_INVALID_ARGUMENT, function, ": `size` is ", size);
  check_node_size(static_cast<size_t>(size));
  std::fill_n(non_null(function, "out", out), size, nullptr);
  Group::check_closed(function);
}

void check_color(int color) {
  if (color < ANYCCL_NO_COLOR)
    fail(ANYCCL_INVALID_ARGUMENT, "comm_split: color ", color, " is negative; use ANYCCL_NO_COLOR");
}

}  // namespace

anyccl_status anyccl_unique_id(char id[ANYCCL_ID_BYTES]) {
  return guarded([&] { write_id(random_id(), non_null("unique_id", "id", id)); });
}

anyccl_status anyccl_host_id(char id[ANYCCL_ID_BYTES]) {
  return guarded([&] { write_id(anyccl::base::hex(host_id()), non_null("host_id", "id", id)); });
}

anyccl_status anyccl_comm_create(const anyccl_options* options, anyccl_comm** out) {
  return guarded([&] {
    clear_results("comm_create", 1, out);
    *out = create_communicator(plan_bootstrap(upgrade_options(options))).release();
  });
}

anyccl_status anyccl_comm_create_on_transport(const anyccl_options* options, const anyccl_transport* transport,
                                              anyccl_comm** out) {
  return guarded([&] {
    const char* const function = "comm_create_on_transport";
    // This comes first, so that the caller's context is released whatever else is wrong.
    auto adapted = multi_host::make_callers_transport(*non_null(function, "transport", transport));
    anyccl_options own = upgrade_options(options);
    clear_results(function, 1, out);
    if (own.size == 0 || own.all_gather == nullptr || own.mpi_comm != nullptr || read_settings(own).device.is_gpu)
      fail(ANYCCL_INVALID_ARGUMENT, function, ": it needs CPU ranks, `size` and `all_gather`, and takes no `mpi_comm`");
    own.backend = "auto";  // ANYCCL_BACKEND is meant for other communicators.
    BootstrapPlan plan = plan_bootstrap(own);
    plan.callers_transport = std::move(adapted);
    *out = create_communicator(plan).release();
  });
}

anyccl_status anyccl_comm_create_all(const anyccl_options* options, int size, const char* const* devices,
                                     anyccl_comm** out) {
  return guarded([&] {
    clear_results("comm_create_all", size, out);
    anyccl_options own = upgrade_options(options);
    if (own.nccl_comm != nullptr || own.mpi_comm != nullptr || own.all_gather != nullptr) {
      fail(ANYCCL_INVALID_ARGUMENT,
           "comm_create_all: `nccl_comm`, `mpi_comm` and `all_gather` belong to one rank; use anyccl_comm_create");
    }
    const std::string id = random_id();
    own.id = id.c_str();
    own.size = size;
    std::vector<BootstrapPlan> plans;
    for (own.rank = 0; own.rank < size; ++own.rank) {
      if (devices != nullptr) own.device = devices[own.rank];
      plans.push_back(plan_bootstrap_within_process(read_settings(own)));
    }
    make_for_all_ranks(size, out, [&](size_t i) { return create_communicator(plans[i]); });
  });
}

anyccl_status anyccl_comm_split(anyccl_comm* comm, int color, int key, anyccl_comm** out) {
  return guarded([&] {
    clear_results("comm_split", 1, out);
    check_color(color);
    *out = split_communicator(unwrap("comm_split", comm), CallKind::comm_split, color, key).release();
  });
}

anyccl_status anyccl_comm_split_all(anyccl_comm* const* comms, int size, const int* colors, const int* keys,
                                    anyccl_comm** out) {
  return guarded([&] {
    clear_results("comm_split_all", size, out);
    for (int i = 0; i < size; ++i) {
      unwrap("comm_split_all", non_null("comm_split_all", "comms", comms)[i]);
      check_color(non_null("comm_split_all", "colors", colors)[i]);
    }
    make_for_all_ranks(size, out, [&](size_t i) {
      return split_communicator(unwrap("comm_split_all", comms[i]), CallKind::comm_split, colors[i],
                                keys != nullptr ? keys[i] : 0);
    });
  });
}

anyccl_status anyccl_comm_shrink(anyccl_comm* comm, const int* excluded, int count, anyccl_comm** out) {
  return guarded([&] {
    clear_results("comm_shrink", 1, out);
    if (count < 0) fail(ANYCCL_INVALID_ARGUMENT, "comm_shrink: `count` is ", count);
    if (count > 0) non_null("comm_shrink", "excluded", excluded);
    *out = shrink_communicator(unwrap("comm_shrink", comm), {excluded, static_cast<size_t>(count)}).release();
  });
}

anyccl_status anyccl_comm_abort(anyccl_comm* comm) {
  return guarded([&] { unwrap("comm_abort", comm).abort(); });
}

anyccl_status anyccl_comm_set_timeout(anyccl_comm* comm, double seconds) {
  return guarded([&] { unwrap("comm_set_timeout", comm).node().set_timeout(read_timeout(seconds)); });
}

anyccl_status anyccl_comm_set_fault_handler(anyccl_comm* comm, anyccl_fault_handler handler, void* context) {
  return guarded([&] {
    const Communicator& communicator = unwrap("comm_set_fault_handler", comm);
    if (communicator.backend().device().as_gpu() == nullptr) return;
    communicator.monitor()->notice().set_handler(communicator.node(), handler, context);
  });
}

anyccl_status anyccl_comm_destroy(anyccl_comm* comm) {
  return guarded([&] {
    // In a forked child, leaving the node group or stopping the monitor would act on the parent's behalf.
    if (comm == nullptr || peek(comm)->inherited()) return;
    Communicator& communicator = unwrap("comm_destroy", comm);
    if (Group::is_open() && Group::current().uses(communicator)) Group::check_closed("comm_destroy");
    communicator.close();
    delete &communicator;
  });
}

int anyccl_comm_rank(const anyccl_comm* comm) { return comm != nullptr ? peek(comm)->rank() : -1; }

int anyccl_comm_size(const anyccl_comm* comm) { return comm != nullptr ? peek(comm)->size() : -1; }

const char* anyccl_comm_backend(const anyccl_comm* comm) {
  return comm != nullptr ? peek(comm)->backend().name() : nullptr;
}

const char* anyccl_comm_device(const anyccl_comm* comm) {
  return comm != nullptr ? peek(comm)->backend().device().name().c_str() : nullptr;
}

const char* anyccl_comm_description(const anyccl_comm* comm) {
  return comm != nullptr ? peek(comm)->description().c_str() : nullptr;
}

anyccl_status anyccl_comm_status(const anyccl_comm* comm) {
  return guarded([&] { peek(non_null("comm_status", "comm", comm))->check_health(); });
}

anyccl_status anyccl_comm_known_fault(const anyccl_comm* comm) {
  return guarded([&] { peek(non_null("comm_known_fault", "comm", comm))->throw_known_fault(); });
}
