#include "runtime/backends/hybrid/tune.hpp"

#include "base/thread_object.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/setup_call.hpp"

using namespace anyccl::runtime;

anyccl_status anyccl_comm_tune(anyccl_comm* comm, size_t max_bytes, const char** report) {
  return guarded([&] {
    std::string& text = anyccl::base::thread_object<std::string, struct OwnReport>();
    if (report != nullptr) *report = nullptr;
    Group::check_closed("comm_tune");
    Communicator& communicator = unwrap("comm_tune", comm);
    auto* const backend = dynamic_cast<hybrid::HybridBackend*>(&communicator.backend());
    if (backend == nullptr) {
      fail(ANYCCL_UNSUPPORTED, "comm_tune: the communicator is on the ", communicator.backend().name(),
           " back end; create it on a GPU with `backend` set to hybrid");
    }
    const size_t largest = hybrid::largest_tuned_size(max_bytes);
    const Communicator::CallGuard guard(communicator);
    const SetupCall call(*backend, {.kind = CallKind::comm_tune});
    text = hybrid::tune(*backend, largest);
    if (report != nullptr) *report = text.c_str();
  });
}
