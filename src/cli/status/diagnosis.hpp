#pragma once

#include "cli/status/records.hpp"

namespace anyccl::cli::status {

struct Diagnosis {
  std::string verdict;  // ok, mismatch, lost, missing, deadlock, aborted or undecided.
  std::vector<int> ranks;
  std::string explanation;
};

// From dumps, every host should have spoken, so a rank with no record is a finding. From a live job it is not.
Diagnosis diagnose(const CommunicatorRecord& record, bool from_dumps);

}  // namespace anyccl::cli::status
