#include "runtime/backends/hybrid/tune.hpp"

#include "base/thread_object.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/backends/shm/shm_backend.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/setup_call.hpp"

using namespace anyccl::runtime;

anyccl_status anyccl_comm_tune(anyccl_comm* comm, size_t max_bytes, const char** report) {
  return guarded([&] {
    std::string& text = anyccl::base::thread_object<std::string, struct OwnReport>();
    if (report != nullptr) *report = nullptr;
    Group::check_closed("comm_tune");
    Communicator& communicator = unwrap("comm_tune", comm);
    Backend& backend = communicator.backend();
    auto* const on_gpu = dynamic_cast<hybrid::HybridBackend*>(&backend);
    if (on_gpu == nullptr && std::string_view(backend.name()) != "shm") {
      fail(ANYCCL_UNSUPPORTED, "comm_tune: the communicator is on the ", backend.name(),
           " back end; create it on the CPUs of one host, or on a GPU with `backend` set to hybrid");
    }
    const size_t largest = hybrid::largest_tuned_size(max_bytes);
    const Communicator::CallGuard guard(communicator);
    const SetupCall call(backend, {.kind = CallKind::comm_tune});
    text = on_gpu != nullptr ? hybrid::tune(*on_gpu, largest) : shm::tune(backend, call.signature(), largest);
    if (report != nullptr) *report = text.c_str();
  });
}
