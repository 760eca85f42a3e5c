#include "runtime/backends/mpi/creation.hpp"

#include <algorithm>
#include <bit>

#include "base/hash.hpp"
#include "runtime/backends/mpi/find_duplicate.hpp"
#include "runtime/backends/mpi/library.hpp"
#include "runtime/core/log.hpp"
#include "runtime/core/polling.hpp"

namespace anyccl::runtime::mpi {

Creation::Creation(const void* original, const std::string& id, const WaitPolicy& wait_policy)
    : wait_policy_(wait_policy) {
  const FoundDuplicate found = find_duplicate(original, wait_policy);
  context_ = std::make_shared<Context>(*found.duplicate);
  contexts_.resize(static_cast<size_t>(size()));
  id_ = duplicate().begin_creation(found.key.value_or(base::hash_text(id)));
}

Creation::~Creation() { duplicate().end_creation(id_); }

template <class Done>
void Creation::await(int peer, Done done) {
  const auto done_or_failed = [&] {
    if (const std::optional<Failure> failure = failure_elsewhere()) throw Failure(*failure);
    return done();
  };
  poll_until(wait_policy_, "creating the communicator", done_or_failed, [&] {
    if (contexts_[static_cast<size_t>(peer)] == 0 &&
        std::has_single_bit(static_cast<unsigned>((rank() + size() - peer) % size())))
      return MissingRanks{base::concat("rank ", peer, " has not arrived, or has given another `id`"), {peer}};
    return MissingRanks{base::concat("rank ", peer, " is late, or is itself waiting for another rank")};
  });
}

void Creation::exchange_arrivals() {
  for (int distance = 1; distance < size(); distance *= 2) {
    duplicate().send_notice({.kind = Notice::Kind::arrival, .context = context_->number(), .creation = id_},
                            rank_above(distance));
  }
  for (int distance = 1; distance < size(); distance *= 2) {
    const int peer = rank_below(distance);
    int& context = contexts_[static_cast<size_t>(peer)];
    await(peer, [&] { return (context = duplicate().context_of(id_, peer).value_or(0)) != 0; });
  }
}

template <class Entry>
std::vector<Entry> Creation::all_gather(const Entry& mine) {
  struct Request {
    Handle handle;
    int peer;
    bool sends;
  };
  // Entry i belongs to the rank i above this one.
  const auto entries = std::make_shared<std::vector<Entry>>(static_cast<size_t>(size()), mine);
  for (int distance = 1; distance < size(); distance *= 2) {
    const size_t bytes = static_cast<size_t>(std::min(distance, size() - distance)) * sizeof(Entry);
    const int above = rank_above(distance);
    const int below = rank_below(distance);
    std::vector<Request> requests;
    try {
      requests.push_back(
          {duplicate().receive(entries->data() + distance, bytes, above, context_->number(), Tag::own_memory), above,
           false});
      requests.push_back(
          {duplicate().send(entries->data(), bytes, below, contexts_[static_cast<size_t>(below)], Tag::own_memory),
           below, true});
      for (; !requests.empty(); requests.erase(requests.begin()))
        await(requests[0].peer, [&] { return duplicate().is_done(requests[0].handle); });
    } catch (...) {
      for (Request& request : requests) {
        if (request.sends || duplicate().cancel_receive(request.handle)) {
          duplicate().keep_until_done(request.handle, entries);
        } else {
          duplicate().keep_for_ever(entries);
        }
      }
      throw;
    }
  }
  std::ranges::rotate(*entries, entries->end() - rank());
  return std::move(*entries);
}

std::vector<PeerInfo> Creation::exchange(const PeerInfo& mine) {
  struct Entry {
    PeerInfo info;
    int64_t context;
  };
  exchange_arrivals();
  std::vector<PeerInfo> infos;
  for (const Entry& entry : all_gather(Entry{mine, context_->number()})) {
    contexts_[infos.size()] = static_cast<int>(entry.context);
    infos.push_back(entry.info);
  }
  return infos;
}

std::shared_ptr<multi_host::Transport> Creation::transport() const {
  std::vector<Address> addresses;
  addresses.reserve(contexts_.size());
  for (const int context : contexts_) addresses.push_back({static_cast<int>(addresses.size()), context});
  return std::make_shared<MpiTransport>(context_, std::move(addresses));
}

void Creation::barrier() { all_gather(std::byte{}); }

std::optional<Failure> Creation::failure_elsewhere() { return duplicate().poll_fault(id_, context_->number()); }

void Creation::give_up(const Failure& failure) noexcept try {
  context_->mark_faulted();
  prepare_exit_after(failure);
  if (failure_elsewhere()) return;
  Notice notice{.kind = Notice::Kind::fault, .creation = id_};
  write_fault({failure.status(), base::concat("creating the communicator: on rank ", rank(), ": ", failure.what()),
               failure.ranks().empty() ? std::vector{rank()} : failure.ranks()},
              notice.fault);
  for (int peer = 0; peer < size(); ++peer) {
    // A peer may have passed the last barrier already. The context then ends its new communicator.
    notice.context = contexts_[static_cast<size_t>(peer)];
    if (peer != rank()) duplicate().send_notice(notice, peer);
  }
  duplicate().flush_notices();
} catch (const std::exception& error) {
  log_line(error.what());
}

}  // namespace anyccl::runtime::mpi
