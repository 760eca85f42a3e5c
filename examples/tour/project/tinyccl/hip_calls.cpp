// Passes each call on to the HIP runtime if the process has loaded one. The library thus also loads without HIP.
#include "hip_calls.hpp"

#include <dlfcn.h>

namespace {

template <class Result, class... Arguments>
Result pass_on(const char* name, Result otherwise, Arguments... arguments) {
  const auto call = reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  return call != nullptr ? call(arguments...) : otherwise;
}

constexpr int kNoDevice = 100;

}  // namespace

#define HIDDEN extern "C" __attribute__((visibility("hidden")))

HIDDEN void* __hipRegisterFatBinary(void* code) { return pass_on<void*>(__func__, nullptr, code); }
HIDDEN void __hipUnregisterFatBinary(void* module) { pass_on(__func__, 0, module); }

HIDDEN void __hipRegisterFunction(void* module, void* stub, char* function, char* name, int threads, void* thread_id,
                                  void* block_id, void* block, void* grid, void* warp) {
  pass_on(__func__, 0, module, stub, function, name, threads, thread_id, block_id, block, grid, warp);
}

HIDDEN int __hipPushCallConfiguration(dim3 blocks, dim3 threads, unsigned long shared, void* stream) {
  return pass_on(__func__, kNoDevice, blocks, threads, shared, stream);
}

HIDDEN int __hipPopCallConfiguration(dim3* blocks, dim3* threads, unsigned long* shared, void** stream) {
  return pass_on(__func__, kNoDevice, blocks, threads, shared, stream);
}

HIDDEN int hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments, unsigned long shared,
                           void* stream) {
  return pass_on(__func__, kNoDevice, kernel, blocks, threads, arguments, shared, stream);
}
