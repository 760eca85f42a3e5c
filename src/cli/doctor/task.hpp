// What `anyccl doctor --full` tells the processes of one stage, and how they answer.
//
// The command starts itself again for each stage, with the task in a variable. Those processes answer with records on
// standard output. A record is a line with kRecordMark and then a JSON object, which has one of these keys:
//   "doing"    what the rank is about to do, for the report of a crash or a hang
//   "problem"  a wrong result or an error, which fails the stage. A rank gives it as a list of subject, rank and text
//   "results"  an object, whose members go into the stage's results
//   "done"     the process has reached its end
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {

inline constexpr const char* kTaskVariable = "ANYCCL_DOCTOR_TASK";
inline constexpr std::string_view kRecordMark = "anyccl-doctor-record ";

struct Task {
  std::string name;     // "machine", "links", "collectives", "stress", "killed-rank" or "speed".
  std::string device;   // "cuda" or "hip".
  std::string backend;  // The back end under test.
  int gpus = 0;         // Rank r runs on GPU r modulo this number.
  int ranks = 0;
  bool threads = false;  // The ranks are threads of one process.
  bool quick = false;
  double deadline_factor = 1;
  double effort = 1;  // It multiplies the time for which stages repeat their calls. Below 1, it shrinks messages too.
  std::string id;

  // Processes that share a GPU take turns on it, so that each call lasts milliseconds.
  bool takes_turns() const { return ranks > gpus && !threads; }
  // Returns the size to use in place of `bytes`, which is at least `least`.
  size_t scaled(size_t bytes, size_t least) const {
    const auto wanted = static_cast<size_t>(static_cast<double>(bytes) * std::min(effort, 1.0));
    return std::max(wanted, least);
  }
};

std::string encode_task(const Task& task);
Task decode_task(const std::string& text);

// Writes one record. Any thread may call it.
void write_record(const char* key, const Json& value);

}  // namespace anyccl::cli::doctor
