// Runs anyccl's own kernels, compiled as plain C++, on the pretend GPU.
#include <dlfcn.h>

#include <cstring>
#include <string_view>

#include "anyccl/device/platform.hpp"
#include "device/direct/message_arguments.hpp"
#include "device/direct/slot_arguments.hpp"
#include "support/fakes/gpu.hpp"

// The library has this kernel only as PTX.
FAKE_EXPORT void anyccl_mark_running(uint32_t* word) { __atomic_store_n(word, 1, __ATOMIC_RELAXED); }
FAKE_EXPORT void anyccl_messages_common(anyccl::device::direct::MessageArguments call);
FAKE_EXPORT void anyccl_ll_messages_common(anyccl::device::direct::MessageArguments call);
FAKE_EXPORT void anyccl_fold_slots(anyccl::device::direct::SlotArguments call);

namespace anyccl::fake {
namespace {

using device::direct::Arguments;
using device::direct::MessageArguments;

constexpr int kInvalidImage = 200;
constexpr int kNotFound = 500;

bool is_elf(const void* image) { return std::memcmp(image, "\177ELF", 4) == 0; }

// A pointer that is not into GPU memory is left as it is.
template <class T>
void translate(T*& pointer) {
  if (std::byte* backing = address_for_kernel(pointer)) pointer = reinterpret_cast<T*>(backing);
}

void translate(MessageArguments& call) {
  translate(call.queues);
  translate(call.own_source.data);
  translate(call.own_target);
  for (uint32_t i = 0; i < call.count; ++i) {
    translate(call.messages[i].slice.data);
    translate(call.messages[i].peers_queues);
  }
}

void translate(Arguments& call) {
  translate(call.channel);
  for (char** pointer : {&call.own_source.data, &call.own_target.data, &call.common_source.data, &call.norm.residual,
                         &call.norm.out, &call.norm.quantized})
    translate(*pointer);
  translate(call.norm.weight);
  translate(call.norm.scales);
  for (int rank = 0; rank < call.size; ++rank) {
    translate(call.peers[rank].channel);
    for (char** pointer :
         {&call.peers[rank].source.data, &call.peers[rank].target.data, &call.inputs[rank], &call.outputs[rank]})
      translate(*pointer);
  }
}

// Returns the first byte of the call's output, or null if it has none.
char* output_of(const Arguments& call) {
  for (const device::direct::Peer& peer : call.peers) {
    if (call.own_target.data == nullptr && peer.target.data != nullptr) return peer.target.data;
  }
  return call.own_target.data != nullptr ? call.own_target.data : call.norm.out;
}

template <class Parameter>
Task running(void* function, unsigned blocks, const Parameter& call) {
  const auto kernel = reinterpret_cast<void (*)(Parameter)>(function);
  const auto threads = static_cast<unsigned>(setting("FAKE_GPU_THREADS", 1));
  return [=] { blocks* threads == 1 ? kernel(call) : device::launch_on_host(blocks, threads, [&] { kernel(call); }); };
}

Task task_for(void* function, unsigned blocks, void* parameter) {
  if (function == reinterpret_cast<void*>(anyccl_mark_running))
    return running(function, blocks, *static_cast<uint32_t**>(parameter));
  if (function == reinterpret_cast<void*>(anyccl_messages_common) ||
      function == reinterpret_cast<void*>(anyccl_ll_messages_common)) {
    MessageArguments call = *static_cast<const MessageArguments*>(parameter);
    translate(call);
    return running(function, blocks, call);
  }
  if (function == reinterpret_cast<void*>(anyccl_fold_slots)) {
    auto call = *static_cast<const device::direct::SlotArguments*>(parameter);
    for (char** pointer : {&call.slots, &call.own, &call.out}) translate(*pointer);
    return running(function, blocks, call);
  }
  Arguments call = *static_cast<const Arguments*>(parameter);
  translate(call);
  char* const corrupted = setting("FAKE_GPU_CORRUPT", -1) == current_device() ? output_of(call) : nullptr;
  return [corrupted, run = running(function, blocks, call)] {
    run();
    if (corrupted != nullptr) *corrupted ^= 1;
  };
}

}  // namespace

int load_module(void** module, const void* image, bool amd) {
  if (current_device() < 0) return kNoContext;
  *module = const_cast<void*>(image);
  return is_elf(image) == amd ? 0 : kInvalidImage;
}

int get_function(void** function, void* module, const char* name) {
  if (!is_elf(module) && std::strstr(static_cast<const char*>(module), name) == nullptr) return kNotFound;
  Dl_info own = {};
  dladdr(reinterpret_cast<void*>(&get_function), &own);
  *function = dlsym(dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
  return *function != nullptr ? 0 : kNotFound;
}

int launch(void* function, unsigned blocks, void* stream, void** parameters) {
  if (static_cast<int>(blocks) > setting("FAKE_GPU_MOST_BLOCKS", 1 << 30)) return kInvalidValue;
  if (current_device() < 0) return kNoContext;
  if (blocks == 0) return kInvalidValue;
  gpu_hooks().enqueue_on(current_device(), stream, task_for(function, blocks, parameters[0]));
  return 0;
}

}  // namespace anyccl::fake
