#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "runtime/backend/backend.hpp"

namespace anyccl::runtime {

// Runs the steps of a collective set-up so that each succeeds on all ranks or fails on all. Such a failure leaves the
// communicator working. Within a host the ranks agree through shared memory, and so never wait for a GPU on which a
// peer's kernel may be spinning.
class Agreement {
 public:
  // An agreement among the ranks of one host. `activity` begins each error message.
  Agreement(NodeGroup& node, const char* activity) : node_(node), activity_(activity) {}
  // An agreement among all ranks. Between hosts it goes through the back end, under the signature of the set-up call.
  Agreement(Backend& backend, const char* activity, const Signature& signature)
      : node_(backend.node()),
        activity_(activity),
        across_hosts_(node_.has_all_ranks() ? nullptr : &backend),
        signature_(signature) {}

  NodeGroup& node() const { return node_; }
  const char* activity() const { return activity_; }
  // This rank's index among those that take part, and their number.
  size_t me() const { return across_hosts_ != nullptr ? static_cast<size_t>(node_.info().rank) : node_.me(); }
  size_t size() const { return across_hosts_ != nullptr ? static_cast<size_t>(node_.info().size) : node_.size(); }

  // Runs `make` on each rank, and returns all the results. If it throws on any, all get the error of the lowest such
  // rank.
  template <class Make>
  auto gather(Make make) {
    using Value = decltype(make());
    struct Contribution {
      Outcome outcome;
      Value value;
    };
    static_assert(std::is_trivially_copyable_v<Contribution> && sizeof(Contribution) <= kAgreementBytes);
    Contribution mine = {};
    try {
      mine.value = make();
    } catch (const std::exception&) {
      mine.outcome = outcome_of(current_failure());
    }
    std::vector<Contribution> all(size());
    exchange(&mine, all.data(), sizeof mine);
    std::vector<Value> values;
    values.reserve(all.size());
    for (const Contribution& each : all) {
      throw_if_failed(each.outcome);
      values.push_back(each.value);
    }
    return values;
  }

  // The same for an action with no result.
  template <class Action>
  void run_on_all(Action action) {
    gather([&] {
      action();
      return 0;
    });
  }

 private:
  struct Outcome {
    anyccl_status status;
    int rank;
    std::array<char, 632> message;
  };

  Outcome outcome_of(const Failure& failure) const;
  void throw_if_failed(const Outcome& outcome) const;
  void exchange(const void* mine, void* all, size_t bytes);

  NodeGroup& node_;
  const char* activity_;
  Backend* across_hosts_ = nullptr;
  Signature signature_;
};

}  // namespace anyccl::runtime
