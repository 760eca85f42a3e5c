#include "runtime/bootstrap/peer_info.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <bit>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {

const char* const kSeveralHostsAdvice =
    "for CPUs, start the job with mpirun; for GPUs, do that or set ANYCCL_RENDEZVOUS_DIR to a folder that all hosts "
    "see";

uint64_t host_id() {
  if (const std::optional<std::string> id = base::environment("ANYCCL_HOST_ID")) return base::hash_text(*id);
  utsname system = {};
  uname(&system);
  struct stat network = {};
  stat("/proc/self/ns/net", &network);
  return base::hash_text(base::read_file("/proc/sys/kernel/random/boot_id").value_or("") + system.nodename,
                         network.st_ino);
}

PeerInfo make_peer_info(int rank, int size, std::string_view backend, std::string_view shared_settings) {
  PeerInfo info{.rank = rank,
                .size = size,
                .job_rank = rank,
                .host = host_id(),
                .nonce = base::random_token(),
                .settings = base::hash_text(shared_settings)};
  backend.copy(info.backend.data(), info.backend.size() - 1);
  return info;
}

std::optional<Failure> conflict_between(const PeerInfo& mine, const PeerInfo& theirs) {
  const PeerInfo& low = mine.rank <= theirs.rank ? mine : theirs;
  const PeerInfo& high = mine.rank <= theirs.rank ? theirs : mine;
  const auto conflict = [&](const char* what, const auto& of_low, const auto& of_high, const char* advice) {
    return Failure(ANYCCL_MISMATCH,
                   base::concat("ranks disagree on ", what, ": rank ", low.rank, " has ", of_low, " but rank ",
                                high.rank, " has ", of_high, advice),
                   {low.rank, high.rank});
  };
  if (low.protocol != high.protocol) {
    return conflict("the version of anyccl's protocol", low.protocol, high.protocol,
                    "; use one version of anyccl in a job");
  }
  for (const PeerInfo* info : {&low, &high}) {
    if (info->failure != ANYCCL_OK) return failure_in(*info);
  }
  if (low.size != high.size) {
    return conflict("the world size", low.size, high.size, "; if these are two jobs, give each its own ANYCCL_JOB_ID");
  }
  if (low.backend != high.backend) return conflict("the back end", text_of(low.backend), text_of(high.backend), "");
  if (low.settings != high.settings) {
    return conflict("ANYCCL_SHM_TUNING or ANYCCL_SINGLE_COPY", "one setting", "another",
                    "; set them alike on all ranks");
  }
  return std::nullopt;
}

void check_peer_infos(const PeerInfo& mine, const std::vector<PeerInfo>& infos) {
  for (const PeerInfo& info : infos) {
    if (info.protocol == mine.protocol && info.failure != ANYCCL_OK) throw failure_in(info);
  }
  for (size_t place = 0; place < infos.size(); ++place) {
    const PeerInfo& info = infos[place];
    if (const std::optional<Failure> conflict = conflict_between(infos[0], info)) throw Failure(*conflict);
    if (info.rank == static_cast<int>(place)) continue;
    if (std::ranges::count(infos, info.rank, &PeerInfo::rank) > 1) throw duplicate_rank(info.rank);
    fail(ANYCCL_MISMATCH, "the exchange between hosts put rank ", info.rank, " in place ", place,
         "; it must gather in the order of the ranks");
  }
  if (infos.at(static_cast<size_t>(mine.rank)).nonce != mine.nonce) throw duplicate_rank(mine.rank);
}

void set_failure(PeerInfo& info, const Failure& failure) {
  info.failure = failure.status();
  info.handle = {};
  std::string_view(failure.what()).copy(reinterpret_cast<char*>(info.handle.data()), info.handle.size());
}

Failure failure_in(const PeerInfo& info) {
  const auto text = std::bit_cast<std::array<char, sizeof info.handle>>(info.handle);
  const std::string message = base::concat(text_of(text), text.back() != '\0' ? "..." : "");
  return creation_fault(info.rank, {static_cast<anyccl_status>(info.failure), message});
}

Failure duplicate_rank(int rank) {
  return {
      ANYCCL_MISMATCH,
      base::concat("rank ", rank,
                   " joined twice; if these are two jobs or two communicators, give each its own ANYCCL_JOB_ID or id"),
      {rank}};
}

}  // namespace anyccl::runtime
