// Lets `anyccl status` show the ranks of all hosts. Only the job can reach its channel, so the command connects to a
// local socket of the host's reporter, which then reads all reports and hands them over.
#pragma once

#include "base/local_socket.hpp"
#include "runtime/core/json_text.hpp"
#include "runtime/cross_host/reporter.hpp"
#include "runtime/node/layout.hpp"

namespace anyccl::runtime::cross_host {

class StatusServer {
 public:
  // It does nothing if it listens already.
  void listen(uint64_t node_id, int rank);
  // Answers those who have connected since the last call.
  void answer(const Reporter& reporter) const;

 private:
  std::optional<base::LocalSocket> listener_;
};

// Returns the node groups of the other hosts as report_live_nodes() writes them, or none if no reporter answers in
// time.
std::vector<JsonText> ask_for_other_hosts(const NodeHeader& header);

}  // namespace anyccl::runtime::cross_host
