// How the fake NCCLs and RCCLs make communicators.
#include <algorithm>
#include <climits>
#include <cstring>
#include <future>
#include <thread>

#include "support/fakes/nccl_comm.hpp"
#include "support/fakes/nccl_core.hpp"

namespace anyccl::fake {
namespace {

bool blocks(const NcclConfig* config, bool otherwise) {
  const int configured = config == nullptr ? int{otherwise} : config->blocking == INT_MIN ? 1 : config->blocking;
  return setting("NCCL_COMM_BLOCKING", configured) != 0;
}

// The handle is written only when the new communicator is ready, and the call reports success even before that.
int derive(void* comm, const std::vector<int>& callers, int color, int key, void** out, const NcclConfig* config) {
  struct Member {
    int color, key, rank;
    FabricId id;
  };
  Comm& parent = comm_of(comm);
  const bool child_blocks = blocks(config, parent.blocks);
  *out = nullptr;
  const auto run = [=, &parent] {
    const std::shared_ptr<Fabric> fabric = parent.fabric;
    Member mine = {color, key, fabric->rank(), Fabric::create()};
    std::vector<Member> members(callers.size());
    std::vector<Move> moves;
    for (size_t i = 0; i < callers.size(); ++i) {
      moves.push_back({Lane::bootstrap, true, callers[i], reinterpret_cast<std::byte*>(&mine), sizeof mine});
      moves.push_back({Lane::bootstrap, false, callers[i], reinterpret_cast<std::byte*>(&members[i]), sizeof mine});
    }
    if (!fabric->run(moves, callers.size() == static_cast<size_t>(fabric->size()))) return 3;
    if (color < 0) return 0;
    std::erase_if(members, [&](const Member& member) { return member.color != color; });
    std::ranges::sort(members, {}, [](const Member& member) { return std::pair(member.key, member.rank); });
    const auto rank = static_cast<int>(std::ranges::find(members, mine.rank, &Member::rank) - members.begin());
    std::atomic_ref(*out).store(new Comm{
        parent.device, child_blocks, std::make_shared<Fabric>(members[0].id, rank, static_cast<int>(members.size()))});
    return 0;
  };
  const int result = create_in_group({&parent, run});
  return result == kInProgress ? 0 : result;
}

std::vector<int> ranks_of(void* comm, const std::vector<int>& excluded) {
  std::vector<int> ranks;
  for (int rank = 0; rank < size_of(comm); ++rank) {
    if (std::ranges::count(excluded, rank) == 0) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

int run_creations(const std::vector<CreationJob>& jobs) {
  int result = 0;
  std::vector<std::future<int>> results;
  for (const CreationJob& job : jobs) {
    if (job.comm->blocks) {
      results.push_back(std::async(jobs.size() == 1 ? std::launch::deferred : std::launch::async, job.run));
      continue;
    }
    result = kInProgress;
    job.comm->is_creating = true;
    std::thread([job] {
      job.run();
      job.comm->is_creating = false;
    }).detach();
  }
  for (std::future<int>& each : results) result = std::max(result, each.get());
  return result;
}

int get_unique_id(NcclId* id) {
  const FabricId fabric = Fabric::create();
  // The useful bytes come last, so that the test fails unless the whole id arrives.
  std::memcpy(id->bytes.data() + 120, &fabric, sizeof fabric);
  return 0;
}

int init_rank(void** comm, int size, NcclId id, int rank, const NcclConfig* config, int device) {
  if (const int result = enter("ncclCommInitRank")) return result;
  if (device < 0) device = kVariant.gpu != nullptr ? kVariant.gpu()->current_device() : 0;
  if (device < 0) return refuse(1, "no device is current");
  FabricId fabric = {};
  std::memcpy(&fabric, id.bytes.data() + 120, sizeof fabric);
  auto* const made = new Comm{device, blocks(config, true)};
  *comm = made;
  return create_in_group({made, [=] {
                            made->fabric = std::make_shared<Fabric>(fabric, rank, size);
                            return 0;
                          }});
}

int init_all(void** comms, int size, const int* devices) {
  NcclId id = {};
  get_unique_id(&id);
  start_group();
  for (int rank = 0; rank < size; ++rank)
    init_rank(comms + rank, size, id, rank, nullptr, devices != nullptr ? devices[rank] : rank);
  return end_group();
}

int split(void* comm, int color, int key, void** out, const NcclConfig* config) {
  if (const int result = enter("ncclCommSplit")) return result;
  return derive(comm, ranks_of(comm, {}), color, key, out, config);
}

int shrink(void* comm, const int* excluded, int count, void** out, const NcclConfig* config, int flags) {
  if (flags != 0) stop(comm);
  return derive(comm, ranks_of(comm, {excluded, excluded + count}), 0, 0, out, config);
}

}  // namespace anyccl::fake
