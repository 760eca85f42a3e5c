#include <algorithm>
#include <optional>

#include "base/thread_object.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/monitor/fault_spread.hpp"

using namespace anyccl::runtime;

namespace {

std::optional<Failure>& last_failure() { return anyccl::base::thread_object<std::optional<Failure>>(); }

}  // namespace

anyccl_status anyccl::runtime::record_failure() {
  note_faults_told();
  return last_failure().emplace(current_failure()).status();
}

const char* anyccl_last_error() { return last_failure() ? last_failure()->what() : ""; }

int anyccl_last_error_ranks(int* ranks, int capacity) {
  if (!last_failure()) return 0;
  const int count = static_cast<int>(last_failure()->ranks().size());
  if (ranks != nullptr) std::copy_n(last_failure()->ranks().begin(), std::clamp(capacity, 0, count), ranks);
  return count;
}

const char* anyccl_version() { return ANYCCL_VERSION_TEXT; }

const char* anyccl_status_name(anyccl_status status) {
  return in_table(kStatusNames, status) ? kStatusNames[static_cast<size_t>(status)] : nullptr;
}

const char* anyccl_dtype_name(anyccl_dtype dtype) { return in_table(kDtypes, dtype) ? traits(dtype).name : nullptr; }

const char* anyccl_op_name(anyccl_op op) {
  return in_table(kOpNames, op) ? kOpNames[static_cast<size_t>(op)] : nullptr;
}

const char* anyccl_collective_name(anyccl_collective collective) {
  return in_table(kCollectives, collective) ? traits(collective).name : nullptr;
}

size_t anyccl_dtype_size(anyccl_dtype dtype) { return in_table(kDtypes, dtype) ? traits(dtype).bytes : 0; }
