#include "runtime/comm/failure.hpp"

#include <new>
#include <system_error>

namespace anyccl::runtime {

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {ANYCCL_OUT_OF_MEMORY, "out of host memory"};
  } catch (const std::system_error& error) {
    return {error.code() == std::errc::not_enough_memory ? ANYCCL_OUT_OF_MEMORY : ANYCCL_SYSTEM_ERROR, error.what()};
  } catch (const std::exception& error) {
    return {ANYCCL_SYSTEM_ERROR, error.what()};
  }
}

std::string name_ranks(const std::vector<int>& sorted_ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0; first < sorted_ranks.size();) {
    size_t last = first;
    while (last + 1 < sorted_ranks.size() && sorted_ranks[last + 1] == sorted_ranks[last] + 1) ++last;
    if (last == first + 1) last = first;
    runs.push_back(last == first ? base::concat(sorted_ranks[first])
                                 : base::concat(sorted_ranks[first], "-", sorted_ranks[last]));
    first = last + 1;
  }
  return (sorted_ranks.size() == 1 ? "rank " : "ranks ") + base::join(runs, ", ");
}

}  // namespace anyccl::runtime
