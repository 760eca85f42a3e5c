#include "runtime/bootstrap/failed_rank.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "base/fork.hpp"

namespace anyccl::runtime {
namespace {

std::map<std::pair<std::string, int>, uint32_t>& failure_counts() {
  static auto* const counts = new std::map<std::pair<std::string, int>, uint32_t>;
  return *counts;
}

}  // namespace

uint32_t failed_attempts(const std::string& key, int rank) {
  const std::lock_guard lock(base::process_mutex());
  const auto count = failure_counts().find({key, rank});
  return count != failure_counts().end() ? count->second : 0;
}

void count_attempt(const std::string& key, int rank, anyccl_status outcome) {
  const std::lock_guard lock(base::process_mutex());
  if (outcome == ANYCCL_OK) {
    failure_counts().erase({key, rank});
  } else if (outcome != ANYCCL_TIMEOUT && outcome != ANYCCL_ABORTED) {
    ++failure_counts()[{key, rank}];
  }
}

}  // namespace anyccl::runtime
