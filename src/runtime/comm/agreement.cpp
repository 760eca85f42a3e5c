#include "runtime/comm/agreement.hpp"

#include <cstring>

#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

class AwaitNotes final : public Operation {
 public:
  AwaitNotes(Team& team, uint64_t round, const char* activity) : Operation(team), round_(round), activity_(activity) {}

  Progress advance() override { return missing().empty() ? Progress::done : Progress::none; }
  MemberSet missing() const override {
    MemberSet silent;
    team().peers().for_each([&](size_t member) {
      if (team().member(member).notes_posted.load() < round_) silent.add(member);
    });
    return silent;
  }
  std::string_view activity() const override { return activity_; }

 private:
  uint64_t round_;
  const char* activity_;
};

}  // namespace

Agreement::Agreement(Team& team, const char* activity, Backend* carrier)
    : team_(team), activity_(activity), carrier_(team.is_whole() ? nullptr : carrier) {}

Agreement::Outcome Agreement::outcome_of(const Failure& failure) const {
  Outcome outcome = {failure.status(), team_.card().rank, {}};
  std::string_view(failure.what()).copy(outcome.message.data(), outcome.message.size() - 1);
  return outcome;
}

void Agreement::throw_if_failed(const Outcome& outcome) const {
  if (outcome.status == ANYCCL_OK) return;
  team_.throw_if_faulted();
  throw Failure(outcome.status, base::concat(activity_, ": on rank ", outcome.rank, ": ", outcome.message.data()),
                {outcome.rank});
}

void Agreement::exchange(const void* mine, void* all, size_t bytes) {
  team_.throw_if_faulted();
  if (carrier_ != nullptr) return exchange_bytes(*carrier_, mine, all, bytes, team_.card().size);
  // Nobody gets two rounds ahead of a reader, so two notes are enough.
  Member& self = team_.member(team_.me());
  const uint64_t round = self.notes_posted.load() + 1;
  std::memcpy(self.notes[round % 2].data(), mine, bytes);
  self.notes_posted.store(round);
  AwaitNotes await(team_, round, activity_);
  drive(await);
  for (size_t member = 0; member < team_.size(); ++member)
    std::memcpy(static_cast<char*>(all) + member * bytes, team_.member(member).notes[round % 2].data(), bytes);
}

}  // namespace anyccl::runtime
