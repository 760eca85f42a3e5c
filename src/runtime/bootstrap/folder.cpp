#include "runtime/bootstrap/folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/scope_exit.hpp"
#include "runtime/bootstrap/failed_rank.hpp"
#include "runtime/bootstrap/peer_info.hpp"
#include "runtime/core/polling.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kActivity = "creating the communicator";

template <class Value>
std::string_view bytes_of(const Value* values, size_t count = 1) {
  return {reinterpret_cast<const char*>(values), count * sizeof(Value)};
}

// Rank 0 removes the folder when it leaves, and other ranks may be writing there. NFS then reports a stale handle.
bool write_unless_removed(const std::string& path, std::string_view content) try {
  base::replace_file(path, content);
  return true;
} catch (const std::system_error& error) {
  if (error.code().value() != ENOENT && error.code().value() != ESTALE) throw;
  return false;
}

class Folder {
 public:
  Folder(const std::string& root, const std::string& key, const PeerInfo& mine, const WaitPolicy& wait_policy)
      : path_(root + "/" + rendezvous_name(key)), mine_(mine), wait_policy_(wait_policy) {
    std::error_code error;
    std::filesystem::create_directories(root, error);
    if (!std::filesystem::is_directory(root, error)) {
      fail(ANYCCL_INVALID_ARGUMENT, "the rendezvous folder ", root, " is no folder, and cannot be created");
    }
  }

  std::vector<PeerInfo> lead() {
    if (mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST) base::throw_errno("cannot create ", path_);
    check_owner();
    const uint64_t nonce = mine_.nonce;
    base::replace_file(invitation_path(), base::hex(nonce));
    const base::ScopeExit tidy_up([&] { remove_folder(); });

    std::vector<PeerInfo> infos;
    FaultRecord outcome = {};
    try {
      if (mine_.failure != ANYCCL_OK) throw_own_failure();
      infos = collect_infos();
    } catch (...) {
      infos = {mine_};
      write_fault(creation_fault(0, current_failure()), outcome);
    }
    if (read_invitation() == base::hex(nonce)) unlink(invitation_path().c_str());
    const std::string roster = std::string(bytes_of(&outcome)).append(bytes_of(infos.data(), infos.size()));
    const auto all_have_read = [&] { return answers_to(base::hex(nonce)).empty(); };
    if (outcome.status != ANYCCL_OK) {
      // The failure may be that another process is rank 0 too, and that one may have left by now.
      write_unless_removed(roster_path(base::hex(nonce)), roster);
      for (const auto until = base::Clock::now() + 1s; !all_have_read() && base::Clock::now() < until;)
        std::this_thread::sleep_for(10ms);
      throw read_fault(outcome);
    }
    base::replace_file(roster_path(base::hex(nonce)), roster);
    poll_until(wait_policy_, kActivity, all_have_read, [&] {
      return missing_ranks(ranks_in(answers_to(base::hex(nonce))), "joined, but then stopped or exited");
    });
    return infos;
  }

  std::vector<PeerInfo> follow() {
    std::string invitation;
    std::string answer;
    const base::ScopeExit tidy_up([&] { unlink(answer.c_str()); });
    std::vector<PeerInfo> infos;
    const auto has_roster = [&] {
      if (const std::string current = read_invitation(); !current.empty() && current != invitation) {
        check_owner();
        unlink(answer.c_str());
        invitation = current;
        answer = base::concat(path_, "/answer-", invitation, "-", mine_.rank, "-", base::hex(mine_.nonce));
        // If rank 0 has just given up, its failure file says why, or else it invites again.
        if (!write_unless_removed(answer, bytes_of(&mine_))) invitation.clear();
      }
      const std::string roster = base::read_file(roster_path(invitation)).value_or("");
      if (roster.size() < sizeof(FaultRecord)) return false;
      FaultRecord outcome;
      std::memcpy(&outcome, roster.data(), sizeof outcome);
      infos.resize((roster.size() - sizeof outcome) / sizeof(PeerInfo));
      std::memcpy(static_cast<void*>(infos.data()), roster.data() + sizeof outcome, infos.size() * sizeof(PeerInfo));
      if (outcome.status != ANYCCL_OK && (infos.empty() || !is_earlier_failure(infos[0], mine_)))
        throw read_fault(outcome);
      return std::ranges::count(infos, mine_.nonce, &PeerInfo::nonce) != 0;
    };
    poll_until(wait_policy_, kActivity, has_roster, [&] {
      const std::vector<int> absent =
          invitation.empty() ? std::vector<int>() : all_but(ranks_in(answers_to(invitation)));
      return missing_ranks(absent.empty() ? std::vector{0} : absent, "did not join");
    });
    return infos;
  }

 private:
  std::string invitation_path() const { return path_ + "/invitation"; }
  std::string roster_path(const std::string& invitation) const { return path_ + "/roster-" + invitation; }

  std::string read_invitation() const {
    // Listing the folder makes a network file system drop what it has cached about missing files.
    if (base::find_paths(path_, "invit*").empty()) return "";
    const std::string text = base::read_file(invitation_path()).value_or("");
    return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string::npos ? text : "";
  }

  // A late answer may arrive between the listing and the removal, so this tries again. It gives up soon, since the
  // folder may also hold the files of another job.
  void remove_folder() const {
    for (int tries = 0; tries < 5; ++tries) {
      for (const std::string& leftover : base::find_paths(path_, "*-" + base::hex(mine_.nonce) + "*"))
        unlink(leftover.c_str());
      if (rmdir(path_.c_str()) == 0 || errno != ENOTEMPTY) return;
    }
  }

  void check_owner() const {
    struct stat folder = {};
    if (lstat(path_.c_str(), &folder) == 0 && (folder.st_uid != geteuid() || !S_ISDIR(folder.st_mode))) {
      fail(ANYCCL_SYSTEM_ERROR, path_,
           " is not a folder of this user's; choose another rendezvous folder or ANYCCL_JOB_ID");
    }
  }

  // Files that are still being written have a temporary name, and are left out.
  std::vector<std::string> answers_to(const std::string& invitation) const {
    std::vector<std::string> paths = base::find_paths(path_, "answer-" + invitation + "-*");
    std::erase_if(paths,
                  [&](const std::string& path) { return path.find(".tmp-", path_.size()) != std::string::npos; });
    return paths;
  }

  std::vector<int> ranks_in(const std::vector<std::string>& answers) const {
    std::vector<int> ranks;
    for (const std::string& path : answers) {
      const std::vector<std::string> words = base::split(path.substr(path_.size()), '-');
      if (words.size() > 2) ranks.push_back(base::parse_number<int>(words[2]).value_or(0));
    }
    std::ranges::sort(ranks);
    return ranks;
  }

  std::vector<int> all_but(const std::vector<int>& present) const {
    std::vector<int> absent;
    for (int rank = 1; rank < mine_.size; ++rank) {
      if (!std::ranges::binary_search(present, rank)) absent.push_back(rank);
    }
    return absent;
  }

  MissingRanks missing_ranks(const std::vector<int>& ranks, const char* what) const {
    return {base::concat(name_ranks(ranks), " ", what, " (in ", path_, ")"), ranks};
  }

  // Gives the other ranks a moment to answer, since only those that have answered will read the outcome.
  [[noreturn]] void throw_own_failure() const {
    for (const auto until = base::Clock::now() + kLinger; base::Clock::now() < until;) {
      if (all_but(ranks_in(answers_to(base::hex(mine_.nonce)))).empty()) break;
      std::this_thread::sleep_for(10ms);
    }
    throw failure_in(mine_);
  }

  std::vector<PeerInfo> collect_infos() const {
    const std::string invitation = base::hex(mine_.nonce);
    std::vector<PeerInfo> infos(static_cast<size_t>(mine_.size));
    infos[0] = mine_;
    std::set<std::string> seen;
    const auto is_complete = [&] {
      if (read_invitation() != invitation) throw duplicate_rank(0);
      for (const std::string& path : answers_to(invitation)) {
        const std::string content = seen.contains(path) ? "" : base::read_file(path).value_or("");
        if (content.size() != sizeof(PeerInfo)) continue;
        PeerInfo info;
        std::memcpy(static_cast<void*>(&info), content.data(), sizeof info);
        if (is_earlier_failure(info, mine_)) continue;
        if (const std::optional<Failure> conflict = conflict_between(mine_, info)) throw Failure(*conflict);
        PeerInfo& place = infos.at(static_cast<size_t>(info.rank));
        if (place.size != 0) throw duplicate_rank(info.rank);
        place = info;
        seen.insert(path);
      }
      return seen.size() + 1 == infos.size();
    };
    poll_until(wait_policy_, kActivity, is_complete, [&] {
      std::vector<int> absent;
      for (size_t rank = 0; rank < infos.size(); ++rank) {
        if (infos[rank].size == 0) absent.push_back(static_cast<int>(rank));
      }
      return missing_ranks(absent, "did not join");
    });
    return infos;
  }

  std::string path_;
  const PeerInfo& mine_;
  const WaitPolicy& wait_policy_;
};

}  // namespace

std::string rendezvous_name(const std::string& key) {
  return base::concat("anyccl-", geteuid(), "-", base::hex(base::hash_text(key)));
}

std::vector<PeerInfo> exchange_through_folder(const std::string& root, const std::string& key, const PeerInfo& mine,
                                              const WaitPolicy& wait_policy) {
  Folder folder(root, key, mine, wait_policy);
  return mine.rank == 0 ? folder.lead() : folder.follow();
}

}  // namespace anyccl::runtime
