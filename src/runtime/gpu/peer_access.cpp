#include "runtime/gpu/peer_access.hpp"

#include <optional>
#include <string>

#include "base/environment.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime {

using namespace driver_abi;

void* allocate_for_peers(Gpu& gpu, size_t bytes) {
  if (gpu.vendor() == Vendor::nvidia) return gpu.allocate(bytes);
  // HIP's ordinary memory shows one GPU's stores to another only when a kernel ends, so this memory is uncached.
  const Gpu::Scope scope(&gpu);
  void* memory = nullptr;
  gpu.driver().check(gpu.driver().calls().hip_allocate(&memory, bytes, kHipUncached),
                     base::concat("allocate ", bytes, " uncached bytes on ", gpu.name()).c_str());
  return memory;
}

void enable_peer_access(Gpu& gpu, Gpu& peer) {
  if (&gpu == &peer) return;
  const Gpu::Scope scope(&gpu);
  const DriverCalls& calls = gpu.driver().calls();
  const bool nvidia = gpu.vendor() == Vendor::nvidia;
  const int result = nvidia ? calls.cuda_enable_peer(peer.context(), 0) : calls.hip_enable_peer(peer.ordinal(), 0);
  if (result != 0 && !nvidia) calls.hip_clear_error();
  if (result != kPeerAlreadyEnabled)
    gpu.driver().check(result, base::concat("let ", gpu.name(), " reach ", peer.name()).c_str());
}

IpcHandle export_memory(Gpu& gpu, void* memory) {
  const Gpu::Scope scope(&gpu);
  IpcHandle handle = {};
  const int result = gpu.driver().calls().ipc_export(&handle, memory);
  std::string action = "share memory with other processes";
  if (result != 0 && gpu.vendor() == Vendor::amd) {
    gpu.driver().calls().hip_clear_error();
    const std::optional<std::string> mode = base::environment("HSA_ENABLE_IPC_MODE_LEGACY");
    if (result == kInvalidValue) {
      action += base::concat(" (HSA_ENABLE_IPC_MODE_LEGACY is ", mode.value_or("not set"),
                             "; it must suit the kernel's driver, so try both 0 and 1)");
    }
  }
  gpu.driver().check(result, action.c_str());
  return handle;
}

void* import_memory(Gpu& gpu, const IpcHandle& handle) {
  const Gpu::Scope scope(&gpu);
  void* memory = nullptr;
  gpu.driver().check(gpu.driver().calls().ipc_open(&memory, handle, kIpcEnablesPeers),
                     "map another process's memory (the GPUs need peer access, and both must be visible)");
  return memory;
}

void close_import(Gpu& gpu, void* memory) noexcept {
  try {
    const Gpu::Scope scope(&gpu);
    gpu.driver().check(gpu.driver().calls().ipc_close(memory), "unmap another process's memory");
  } catch (const std::exception& error) {
    log_line(error.what());
  }
}

}  // namespace anyccl::runtime
