// The wording of faults, in one place so that every back end reports them alike. All ranks get the same message, so
// none says "this rank".
#pragma once

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

Failure mismatch_fault(int rank, const Signature& call, int other_rank, const Signature& other_call);
// A send and its receive, or two parts of an all_to_all_v, differ.
Failure pair_mismatch_fault(int sender, const std::string& sent, int receiver, const std::string& expected);
Failure lost_fault(const Team& team, const MemberSet& lost);
Failure timeout_fault(const Team& team, const MemberSet& missing);
Failure aborted_fault(const Team& team, std::string_view how);
// A call on another communicator failed, and took the rest of its group with it.
Failure group_fault(const Team& team, std::string_view cause);

}  // namespace anyccl::runtime
