// Loads the MPI module, and initialises and finalises MPI if the program has not done so itself.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/backends/mpi/module/module_abi.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::mpi {

std::string module_path();
// Throws ANYCCL_UNAVAILABLE, with the remedy, if there is no module. It does not initialise MPI.
const Module& load_module();

// Initialises MPI if nobody has. In that case MPI is also finalised when the process exits with status 0.
const Module& started_module(const WaitPolicy& wait_policy);

// Makes the rank leave the node group before it finalises MPI. Otherwise its peers would go on expecting calls from a
// rank that is waiting in MPI_Finalize.
void depart_before_finalize(const std::shared_ptr<NodeGroup>& node);

// MPI_Finalize waits for all ranks. Call this once any of them may be dead or stuck, so that the process waits only a
// few seconds for them when it exits.
void limit_wait_at_exit();
// Does that unless the fault is one that leaves all ranks running, so that mpirun goes by their exit codes.
void prepare_exit_after(const Failure& fault);
// Call this if MPI may still write to memory of the program's, which is gone by the time the process exits.
void skip_finalize();

// Call this just before MPI is finalised, or the process exits. The caller of either function holds the ModuleLock.
void mark_ending();
// Whether it is too late to call MPI.
bool has_ended(const Module& module);

// This is held around every call to MPI, so that MPI_THREAD_SERIALIZED is enough. It also guards all that the
// communicators of a process share. It throws in a signal handler that has interrupted a holder of the lock.
class ModuleLock {
 public:
  ModuleLock();
  ModuleLock(const ModuleLock&) = delete;
  ModuleLock& operator=(const ModuleLock&) = delete;
  ~ModuleLock();

  static bool is_held_by_this_thread();
  static void check_not_held();
  // Runs `action` now. In a signal handler that has interrupted a holder, it runs when that thread releases the lock.
  static void run_when_released(std::function<void()> action);
};

[[noreturn]] void throw_mpi_error(const Module& module, const char* action, int code);

// `action` completes the words "MPI could not".
inline void check(const Module& module, const char* action, int code) {
  if (code != 0) throw_mpi_error(module, action, code);
}

}  // namespace anyccl::runtime::mpi
