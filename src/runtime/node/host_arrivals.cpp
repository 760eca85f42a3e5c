#include "runtime/node/host_arrivals.hpp"

namespace anyccl::runtime {

std::vector<Arrival> arrivals_on_host(const NodeHeader& header) {
  std::map<uint64_t, Arrival> by_sequence;
  for (size_t index = 0; index < header.size; ++index) {
    for (const Timing& timing : members_of(header)[index].timings.recent())
      by_sequence[timing.sequence].merge(Arrival::of(header.ranks[index], timing));
  }
  std::vector<Arrival> complete;
  for (const auto& [sequence, arrival] : by_sequence) {
    if (arrival.ranks == header.size) complete.push_back(arrival);
  }
  return complete;
}

LateRanks late_ranks_of(const NodeHeader& header) {
  const uint32_t reporter = header.reporter.load();
  if (reporter == 0 || reporter > header.size) return find_late_ranks(arrivals_on_host(header), header.size);
  return members_of(header)[reporter - 1].late_ranks.read().value_or(LateRanks());
}

}  // namespace anyccl::runtime
