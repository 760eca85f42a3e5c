// Runs anyccl's own kernels, compiled as plain C++, on the pretend GPU.
#include <dlfcn.h>

#include <cstring>
#include <string_view>

#include "anyccl/device/platform.hpp"
#include "device/direct/arguments.hpp"
#include "support/fakes/gpu.hpp"

namespace anyccl::fake {
namespace {

using device::direct::Arguments;

constexpr int kInvalidImage = 200;
constexpr int kNotFound = 500;

bool is_elf(const void* image) { return std::memcmp(image, "\177ELF", 4) == 0; }

// A pointer that is not into GPU memory is left as it is.
template <class T>
void translate(T*& pointer) {
  if (std::byte* backing = address_for_kernel(pointer)) pointer = reinterpret_cast<T*>(backing);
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
  if (current_device() < 0) return kNoContext;
  if (blocks == 0) return kInvalidValue;
  Arguments call = *static_cast<const Arguments*>(parameters[0]);
  translate(call.in);
  translate(call.out);
  translate(call.own);
  translate(call.norm.residual);
  translate(call.norm.weight);
  for (int rank = 0; rank < call.size; ++rank) {
    translate(call.channels[rank]);
    translate(call.inputs[rank]);
    translate(call.outputs[rank]);
  }
  const auto kernel = reinterpret_cast<void (*)(Arguments)>(function);
  const auto threads = static_cast<unsigned>(setting("FAKE_GPU_THREADS", 1));
  const bool corrupts = setting("FAKE_GPU_CORRUPT", -1) == current_device() && call.out != nullptr;
  gpu_hooks().enqueue_on(current_device(), stream, [=] {
    if (blocks * threads == 1) {
      kernel(call);
    } else {
      device::launch_on_host(blocks, threads, [&] { kernel(call); });
    }
    if (corrupts) *call.out ^= 1;
  });
  return 0;
}

}  // namespace anyccl::fake
