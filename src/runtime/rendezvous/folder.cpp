#include "runtime/rendezvous/folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/scope_exit.hpp"
#include "runtime/progress/polling.hpp"
#include "runtime/rendezvous/card.hpp"

namespace anyccl::runtime {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kActivity = "creating the communicator";

template <class Value>
std::string_view bytes_of(const Value* values, size_t count = 1) {
  return {reinterpret_cast<const char*>(values), count * sizeof(Value)};
}

class Folder {
 public:
  Folder(const std::string& root, const std::string& key, const Card& mine, const Patience& patience)
      : path_(base::concat(root, "/anyccl-", geteuid(), "-", base::hex(base::hash_text(key)))),
        mine_(mine),
        patience_(patience) {
    std::error_code error;
    std::filesystem::create_directories(root, error);
    if (!std::filesystem::is_directory(root, error)) {
      fail(ANYCCL_INVALID_ARGUMENT, "the rendezvous folder ", root, " is no folder, and cannot be created");
    }
  }

  std::vector<Card> lead() {
    if (mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST) base::throw_errno("cannot create ", path_);
    check_owner();
    const uint64_t nonce = mine_.nonce;
    base::replace_file(invitation_path(), base::hex(nonce));
    const base::ScopeExit tidy_up([&] {
      for (const std::string& leftover : base::find_paths(path_, "*-" + base::hex(nonce) + "*"))
        unlink(leftover.c_str());
      rmdir(path_.c_str());
    });

    std::vector<Card> cards;
    FaultNote verdict = {};
    try {
      cards = collect_cards();
    } catch (...) {
      write_note(current_failure(), verdict);
    }
    if (read_invitation() == base::hex(nonce)) unlink(invitation_path().c_str());
    base::replace_file(roster_path(base::hex(nonce)),
                       std::string(bytes_of(&verdict)).append(bytes_of(cards.data(), cards.size())));
    const auto all_have_read = [&] { return answers_to(base::hex(nonce)).empty(); };
    if (verdict.status != ANYCCL_OK) {
      for (const auto until = base::Clock::now() + 1s; !all_have_read() && base::Clock::now() < until;)
        std::this_thread::sleep_for(10ms);
      throw read_note(verdict);
    }
    poll_until(patience_, kActivity, all_have_read,
               [&] { return absence(ranks_in(answers_to(base::hex(nonce))), "joined, but then stopped or exited"); });
    return cards;
  }

  std::vector<Card> follow() {
    std::string invitation;
    std::string answer;
    const base::ScopeExit tidy_up([&] { unlink(answer.c_str()); });
    std::vector<Card> cards;
    const auto has_roster = [&] {
      if (const std::string current = read_invitation(); !current.empty() && current != invitation) {
        check_owner();
        unlink(answer.c_str());
        invitation = current;
        answer = base::concat(path_, "/answer-", invitation, "-", mine_.rank, "-", base::hex(mine_.nonce));
        base::replace_file(answer, bytes_of(&mine_));
      }
      const std::string roster = base::read_file(roster_path(invitation)).value_or("");
      if (roster.size() < sizeof(FaultNote)) return false;
      FaultNote verdict;
      std::memcpy(&verdict, roster.data(), sizeof verdict);
      if (verdict.status != ANYCCL_OK) throw read_note(verdict);
      cards.resize((roster.size() - sizeof verdict) / sizeof(Card));
      std::memcpy(static_cast<void*>(cards.data()), roster.data() + sizeof verdict, cards.size() * sizeof(Card));
      return std::ranges::count(cards, mine_.nonce, &Card::nonce) != 0;
    };
    poll_until(patience_, kActivity, has_roster, [&] {
      const std::vector<int> absent =
          invitation.empty() ? std::vector<int>() : all_but(ranks_in(answers_to(invitation)));
      return absence(absent.empty() ? std::vector{0} : absent, "did not join");
    });
    return cards;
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

  void check_owner() const {
    struct stat folder = {};
    if (lstat(path_.c_str(), &folder) == 0 && (folder.st_uid != geteuid() || !S_ISDIR(folder.st_mode))) {
      fail(ANYCCL_SYSTEM_ERROR, path_,
           " is not a folder of this user's; choose another rendezvous folder or ANYCCL_JOB_ID");
    }
  }

  // Files that are still being written have a longer name.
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

  Absence absence(const std::vector<int>& ranks, const char* what) const {
    return {base::concat(name_ranks(ranks), " ", what, " (in ", path_, ")"), ranks};
  }

  std::vector<Card> collect_cards() const {
    const std::string invitation = base::hex(mine_.nonce);
    std::vector<Card> cards(static_cast<size_t>(mine_.size));
    cards[0] = mine_;
    std::set<std::string> seen;
    const auto is_complete = [&] {
      if (read_invitation() != invitation) throw duplicate_rank(0);
      for (const std::string& path : answers_to(invitation)) {
        const std::string content = seen.contains(path) ? "" : base::read_file(path).value_or("");
        if (content.size() != sizeof(Card)) continue;
        Card card;
        std::memcpy(static_cast<void*>(&card), content.data(), sizeof card);
        if (const std::optional<Failure> conflict = conflict_between(mine_, card)) throw Failure(*conflict);
        Card& place = cards.at(static_cast<size_t>(card.rank));
        if (place.size != 0) throw duplicate_rank(card.rank);
        place = card;
        seen.insert(path);
      }
      return seen.size() + 1 == cards.size();
    };
    poll_until(patience_, kActivity, is_complete, [&] {
      std::vector<int> absent;
      for (size_t rank = 0; rank < cards.size(); ++rank) {
        if (cards[rank].size == 0) absent.push_back(static_cast<int>(rank));
      }
      return absence(absent, "did not join");
    });
    return cards;
  }

  std::string path_;
  const Card& mine_;
  const Patience& patience_;
};

}  // namespace

std::vector<Card> exchange_through_folder(const std::string& root, const std::string& key, const Card& mine,
                                          const Patience& patience) {
  Folder folder(root, key, mine, patience);
  return mine.rank == 0 ? folder.lead() : folder.follow();
}

}  // namespace anyccl::runtime
