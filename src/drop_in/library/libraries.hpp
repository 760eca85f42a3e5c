// The two libraries behind the drop-in: the real NCCL or RCCL, and libanyccl.
#pragma once

#include <string>

#include "anyccl/arrivals.h"
#include "anyccl/channel.h"
#include "anyccl/intercept.h"
#include "drop_in/library/nccl_abi.hpp"

#define ANYCCL_EXPORT extern "C" __attribute__((visibility("default")))

namespace anyccl::drop_in {

const char* real_path();
void* real_address(const char* name);

// The real library's function of that name and type. A copy of the drop-in exports no function that it lacks.
#define ANYCCL_REAL_AS(name, ...)                                                                      \
  ([] {                                                                                                \
    static const auto kFunction = reinterpret_cast<__VA_ARGS__>(anyccl::drop_in::real_address(#name)); \
    return kFunction;                                                                                  \
  }())
#define ANYCCL_REAL(name) ANYCCL_REAL_AS(name, decltype(&(name)))

// The real library calls some of its own functions through the dynamic linker, and so reaches the drop-in's. Such a
// call goes straight on. It is known by its return address, or by this scope around a call that the drop-in passes on.
class InsideLibrary {
 public:
  InsideLibrary() { ++depth; }
  InsideLibrary(const InsideLibrary&) = delete;
  InsideLibrary& operator=(const InsideLibrary&) = delete;
  ~InsideLibrary() { --depth; }

  static bool is_caller(const void* return_address);

 private:
  static constinit inline thread_local unsigned depth = 0;
};

template <class Call>
int pass_on(const Call& call) {
  const InsideLibrary inside;
  return call();
}

// Returns the path of another NCCL or RCCL in this process that no drop-in wraps, or "".
std::string unwrapped_library();

// clang-format off
#define ANYCCL_RUNTIME_CALLS(X) \
  X(comm_arrivals) X(comm_attach) X(comm_attach_on_host) X(comm_backend) X(comm_destroy) X(comm_finish) \
  X(comm_known_fault) X(comm_set_channel) X(comm_set_fault_handler) X(comm_status) X(comm_stop) X(intercept) \
  X(last_error)
// clang-format on

struct Runtime {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ANYCCL_FIELD(name) decltype(&anyccl_##name) name = nullptr;
  ANYCCL_RUNTIME_CALLS(ANYCCL_FIELD)
#undef ANYCCL_FIELD
};

// Loads libanyccl on first use, and throws if it cannot. It is not linked, so that a program which has a libanyccl of
// its own never gets ours.
const Runtime& runtime();

}  // namespace anyccl::drop_in
