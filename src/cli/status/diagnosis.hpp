#pragma once

#include "cli/status/records.hpp"

namespace anyccl::cli::status {

struct Diagnosis {
  std::string verdict;  // ok, mismatch, lost, missing, deadlock, aborted or undecided.
  std::vector<int> ranks;
  std::string explanation;
};

// Dumps should come from every host, so with `from_dumps` a rank that has no record is suspect. A live job shows only
// the ranks of this host.
Diagnosis diagnose(const CommunicatorRecord& record, bool from_dumps);

}  // namespace anyccl::cli::status
