// Teams as JSON, for `anyccl status` and for dumps. docs/faults.md describes the format.
#pragma once

#include <string>

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

// Every team in a process of this user, read through /proc without disturbing it.
std::string report_live_teams();

// Writes the whole team's record, since a member that was killed cannot write its own.
void dump_team(const Team& team, const std::string& folder);

}  // namespace anyccl::runtime
