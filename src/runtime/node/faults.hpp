// The wording of all faults is in this one place, so that every back end reports them alike. All ranks get the same
// message, which is why none says "this rank".
#pragma once

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// The parts of a message that describe one rank. `host` may be empty, and `last` has the number 0 if there is no call.
std::string name_rank(int rank, int job_rank, int pid, const std::string& host, bool is_stopped);
std::string name_call(const RecordedCall& call);
std::string describe_last_call(const RecordedCall& last, uint64_t finished);

// What a rank is doing while its communicator is being made, in words that fit after "waited in".
std::string creation_activity(const NodeGroup& node);

// Two ranks have called different collectives.
Failure mismatch_fault(int rank, const Signature& call, int other_rank, const Signature& other_call);
// A send and its receive differ.
Failure pair_mismatch_fault(int sender, const std::string& sent, int receiver, const std::string& expected);
// The two ends of a part of an all_to_all_v differ.
Failure part_mismatch_fault(anyccl_dtype dtype, int sender, size_t sent_bytes, int receiver, size_t expected_bytes);
// `activity` is what the rank was waiting in. It is needed only where the rank's call record does not tell.
Failure lost_fault(const NodeGroup& node, const MemberSet& lost, std::string_view activity = {});
// anyccl_comm_status has found these members dead, while no call was waiting for them.
Failure crashed_fault(const NodeGroup& node, const MemberSet& lost);
Failure timeout_fault(const NodeGroup& node, const MemberSet& awaited, const std::vector<int>& elsewhere = {},
                      std::string_view activity = {});
// Names the rank in an error that only it has met while a communicator was being made. An error that already blames
// some rank stays as it is.
Failure creation_fault(int rank, const Failure& cause);
Failure aborted_fault(const NodeGroup& node, std::string_view how);
// The abort of a rank whose calls are unfinished.
Failure stopped_fault(const NodeGroup& node, const MemberSet& awaited);
// A call on another communicator failed, and took the rest of its group with it.
Failure group_fault(const NodeGroup& node, std::string_view cause);

}  // namespace anyccl::runtime
