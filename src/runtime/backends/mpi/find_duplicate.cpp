#include "runtime/backends/mpi/find_duplicate.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "base/hash.hpp"
#include "runtime/backends/mpi/library.hpp"
#include "runtime/core/polling.hpp"

namespace anyccl::runtime::mpi {
namespace {

template <class Done>
void await_all_ranks(const WaitPolicy& wait_policy, Done done) {
  try {
    poll_until(wait_policy, "creating the communicator", done,
               [] { return MissingRanks{"a rank has not arrived, and MPI does not say which"}; });
  } catch (...) {
    limit_wait_at_exit();
    throw;
  }
}

// A collective of MPI's cannot be cancelled, so its memory is kept if it does not end.
template <class Entry>
std::vector<Entry> gather_on(Duplicate& duplicate, const Entry& mine, const WaitPolicy& wait_policy) {
  const auto entries = std::make_shared<std::vector<Entry>>(static_cast<size_t>(duplicate.size()) + 1, mine);
  Handle request = duplicate.all_gather(&entries->back(), entries->data(), sizeof mine);
  try {
    await_all_ranks(wait_policy, [&] { return duplicate.is_done(request); });
  } catch (...) {
    duplicate.keep_for_ever(entries);
    throw;
  }
  return {entries->begin(), entries->end() - 1};
}

// If a creation gives up before the duplicate is ready, the next one goes on waiting for the same duplicate.
Duplicate& duplicate_of_world(const Module& module, const WaitPolicy& wait_policy) {
  Duplicate* const world = [&] {
    const ModuleLock lock;
    static auto* const kOnly = new Duplicate(module, nullptr);
    return kOnly;
  }();
  await_all_ranks(wait_policy, [&] { return world->is_ready(); });
  return *world;
}

// The program may free its MPI_Comm and get the same handle for another, so the handle identifies nothing. The ranks
// therefore make a fresh duplicate, and compare on it what they have kept. If all have kept the same duplicate for
// these ranks, they use that. The fresh one has then carried only collectives that have ended, and so can be freed.
FoundDuplicate duplicate_of_programs(const Module& module, const void* original, const WaitPolicy& wait_policy) {
  struct Tokens {
    uint64_t process;
    uint64_t call;
  };
  struct Kept {
    uint64_t first_key = 0;
    Duplicate* duplicate = nullptr;
  };
  static const uint64_t kProcessToken = base::random_token();
  static auto* const kept_for_ranks = new std::map<uint64_t, Kept>;

  // MPI goes on using this if the ranks give up below, so it has no owner until they have finished.
  Duplicate* const fresh = [&] {
    const ModuleLock lock;
    return new Duplicate(module, original);
  }();
  await_all_ranks(wait_policy, [&] { return fresh->is_ready(); });
  const std::vector<Tokens> tokens = gather_on(*fresh, Tokens{kProcessToken, base::random_token()}, wait_policy);
  const uint64_t key = tokens[0].call;
  uint64_t ranks = 0;
  for (const Tokens& each : tokens) ranks = base::mix(ranks, each.process);

  const Kept kept = [&] {
    const ModuleLock lock;
    return (*kept_for_ranks)[ranks];
  }();
  const std::vector<uint64_t> first_keys = gather_on(*fresh, kept.first_key, wait_policy);
  if (kept.duplicate != nullptr && std::ranges::count(first_keys, kept.first_key) == fresh->size()) {
    delete fresh;
    return {kept.duplicate, key};
  }
  const ModuleLock lock;
  (*kept_for_ranks)[ranks] = {key, fresh};
  return {fresh, key};
}

}  // namespace

FoundDuplicate find_duplicate(const void* original, const WaitPolicy& wait_policy) {
  const Module& module = started_module(wait_policy);
  if (original != nullptr) return duplicate_of_programs(module, original, wait_policy);
  return {&duplicate_of_world(module, wait_policy), std::nullopt};
}

}  // namespace anyccl::runtime::mpi
