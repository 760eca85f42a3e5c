// Passes a fault on to the process's other communicators on the same GPU.
//
// A failed call that is released leaves a wrong result. A call of another communicator that is queued behind it would
// send that result to its peers, and would succeed. Events can order any stream after any other, so every unfinished
// call on the GPU counts as queued behind it. Such a communicator gets the fault too, before anything is released.
//
// Once the program has been told of the fault, it knows which results to distrust, and may well use its other
// communicators to recover. So the calls that it makes from then on, and its new communicators, are left alone.
#pragma once

#include <memory>
#include <vector>

#include "runtime/monitor/fault_notice.hpp"

namespace anyccl::runtime {

class Monitor;

// Makes the monitor of a GPU communicator known to the others.
void enrol_monitor(const std::shared_ptr<Monitor>& monitor);

// Call this when the program is about to learn of a fault. Any thread may call it.
void note_faults_told() noexcept;

// Ends the communicators that may send on the spoiled results of `failed`, and returns them. It needs the GPU to be
// current.
std::vector<AffectedGroup> spread_fault(const Monitor& failed, const NodeGroup& node);

}  // namespace anyccl::runtime
