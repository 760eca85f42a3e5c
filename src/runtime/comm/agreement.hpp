#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "runtime/comm/backend.hpp"

namespace anyccl::runtime {

// Steps of a collective set-up, which all ranks pass or all fail. Such a failure leaves the communicator working.
// Within a host they go through the team's memory, and so never wait for a GPU.
class Agreement {
 public:
  // `activity` begins each message. Without a back end to carry it further, only the team takes part.
  Agreement(Team& team, const char* activity, Backend* carrier = nullptr);

  Team& team() const { return team_; }
  const char* activity() const { return activity_; }
  size_t me() const { return carrier_ != nullptr ? static_cast<size_t>(team_.card().rank) : team_.me(); }
  size_t size() const { return carrier_ != nullptr ? static_cast<size_t>(team_.card().size) : team_.size(); }

  // Gives what `make` has returned on each rank. If it throws on any, all get the error of the first such rank.
  template <class Make>
  auto gather(Make make) {
    using Value = decltype(make());
    struct Note {
      Outcome outcome;
      Value value;
    };
    static_assert(std::is_trivially_copyable_v<Note> && sizeof(Note) <= kNoteBytes);
    Note mine = {};
    try {
      mine.value = make();
    } catch (const std::exception&) {
      mine.outcome = outcome_of(current_failure());
    }
    std::vector<Note> notes(size());
    exchange(&mine, notes.data(), sizeof mine);
    std::vector<Value> values;
    values.reserve(notes.size());
    for (const Note& note : notes) {
      throw_if_failed(note.outcome);
      values.push_back(note.value);
    }
    return values;
  }

  template <class Action>
  void together(Action action) {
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

  Team& team_;
  const char* activity_;
  Backend* carrier_;
};

}  // namespace anyccl::runtime
