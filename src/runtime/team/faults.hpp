// The wording of faults, in one place so that every back end reports them alike. All ranks get the same message, so
// none says "this rank".
#pragma once

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

Failure mismatch_fault(int rank, const Signature& call, int other_rank, const Signature& other_call);
// A send and its receive differ.
Failure pair_mismatch_fault(int sender, const std::string& sent, int receiver, const std::string& expected);
// The two ends of a part of an all_to_all_v differ.
Failure part_mismatch_fault(const Signature& call, int sender, size_t sent_bytes, int receiver, size_t expected_bytes);
// `activity` is what the rank was waiting in, where its record of calls does not tell.
Failure lost_fault(const Team& team, const MemberSet& lost, std::string_view activity = {});
Failure timeout_fault(const Team& team, const MemberSet& missing, const std::vector<int>& elsewhere = {},
                      std::string_view activity = {});
Failure aborted_fault(const Team& team, std::string_view how);
// A call on another communicator failed, and took the rest of its group with it.
Failure group_fault(const Team& team, std::string_view cause);

}  // namespace anyccl::runtime
