#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/rank.hpp"

namespace anyccl::cli::bench {

struct CaseResult {
  Case what;
  size_t bytes;  // The size of the larger buffer.
  double time_us;
  double algbw;  // In 10^9 bytes a second.
  double busbw;
  std::optional<size_t> wrong;  // Empty if the result was not checked.
};

// Identifies a rank. It is sent between ranks as raw bytes.
struct RankInfo {
  int pid;
  std::array<char, 64> host;
  std::array<char, 16> device;
};

// Rank 0's report of a run. It prints a table in nccl-tests' layout as results arrive, and writes JSON and a plot at
// the end.
class Report {
 public:
  Report(const Plan& plan, const Communicator& comm, const std::vector<RankInfo>& ranks);

  void begin_table(const Collective& collective);
  void add_row(const CaseResult& out_of_place, const CaseResult& in_place);
  void skip(const std::string& reason);
  void end_table();
  void finish() const;

 private:
  void print(const std::string& text) const;
  std::string json() const;

  const Plan& plan_;
  std::string backend_;
  std::string description_;
  int ranks_;
  std::vector<CaseResult> results_;
  size_t table_start_ = 0;
  std::vector<std::string> skipped_;
};

}  // namespace anyccl::cli::bench
