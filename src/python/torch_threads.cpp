// PyTorch's parallel_for is a template around an OpenMP region. So its threads can be reached through the OpenMP
// runtime, whose ABI is stable and the same in the runtimes of GCC, LLVM and Intel.
#include "python/torch_threads.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>

namespace anyccl::python {
namespace {

struct OpenMp {
  int (*torch_threads)() = nullptr;
  int (*in_parallel)() = nullptr;
  int (*team_size)() = nullptr;
  int (*place_in_team)() = nullptr;
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
};

// The loader prefers global symbols, such as those of a preloaded runtime, to a library's own dependencies.
template <class Function>
bool find(void* torch, const char* name, Function& function) {
  void* const global = dlsym(RTLD_DEFAULT, name);
  function = reinterpret_cast<Function>(global != nullptr ? global : dlsym(torch, name));
  return function != nullptr;
}

OpenMp find_openmp(void* torch) {
  OpenMp found;
  const bool complete =
      find(torch, "_ZN2at15get_num_threadsEv", found.torch_threads) &&
      find(torch, "omp_in_parallel", found.in_parallel) && find(torch, "omp_get_num_threads", found.team_size) &&
      find(torch, "omp_get_thread_num", found.place_in_team) && find(torch, "GOMP_parallel", found.parallel);
  return complete ? found : OpenMp{};
}

const pid_t loading_process = getpid();

// In a forked child, GCC's runtime waits for ever for any threads that the parent had started. The fork may have come
// before this module was loaded, so the kernel is asked. The ninth field has its flags, and the second may have spaces.
bool is_forked_child() {
  if (getpid() != loading_process) return true;  // Not every sandbox's kernel reports the flags.
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  constexpr unsigned kForkedWithoutExec = 0x40;
  unsigned flags = 0;
  return !(fields >> flags) || (flags & kForkedWithoutExec) != 0;
}

int count_threads(void* context) {
  const auto& openmp = *static_cast<const OpenMp*>(context);
  return openmp.in_parallel() != 0 ? 1 : openmp.torch_threads();
}

void parallel_for(void* context, int count, void (*task)(void*, int), void* argument) {
  struct Loop {
    const OpenMp& openmp;
    int count;
    void (*task)(void*, int);
    void* argument;
  } loop{*static_cast<const OpenMp*>(context), count, task, argument};
  const auto body = [](void* data) {
    const Loop& own = *static_cast<const Loop*>(data);
    for (int index = own.openmp.place_in_team(); index < own.count; index += own.openmp.team_size())
      own.task(own.argument, index);
  };
  // The team keeps its usual size, because GCC's runtime ends the threads that a smaller team leaves over.
  loop.openmp.parallel(body, &loop, 0, 0);
}

}  // namespace

void lend_torch_threads(anyccl_options& options) {
  void* const torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (torch == nullptr || is_forked_child()) return;
  static OpenMp openmp = find_openmp(torch);
  if (openmp.parallel == nullptr) return;
  options.parallel_threads = count_threads;
  options.parallel_for = parallel_for;
  options.parallel_context = &openmp;
}

}  // namespace anyccl::python
