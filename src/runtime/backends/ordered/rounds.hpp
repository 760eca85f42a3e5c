// Divides a reduction into rounds that fit the staging memory. This only decides, and touches no GPU.
//
// A round has up to three steps. The library collects one piece of every rank's input in the slots of the staging
// memory. Our kernel folds the slots from rank 0 upwards. The library then spreads the results, if other ranks need
// them. Each element is folded by one thread from all the ranks' original values, so its bits depend neither on the
// rounds nor on the ways by which the library moves it.
//
// | Call                     | Who folds what                 | Collects by | Spreads by |
// |--------------------------|--------------------------------|-------------|------------|
// | reduce_scatter           | each rank its own part         | all-to-all  |            |
// | all_reduce, in slices    | each rank a slice of the round | all-to-all  | all-gather |
// | reduce, in slices        | each rank a slice of the round | all-to-all  | gather     |
// | all_reduce, in one shot  | each rank everything           | all-gather  |            |
// | reduce, in one shot      | the root everything            | gather      |            |
//
// With slices, a rank sends as many bytes as in the library's own ring. One shot saves a step, and with two ranks
// it sends no more than that either.
//
// Over a network, the library's all-gather moves larger chunks than its sends and receives, and so is faster. It needs
// pieces of equal size, and is used wherever we have them. So between two ranks it also replaces the all-to-all of a
// reduce_scatter: each rank gives it the part of its input that the other one folds.
#pragma once

#include <optional>

#include "device/direct/slot_arguments.hpp"
#include "runtime/core/call.hpp"

namespace anyccl::runtime::ordered {

struct Tuning {
  size_t staging;      // The bytes of all slots together.
  size_t one_shot_to;  // Calls of up to this many bytes are done in one shot.

  bool operator==(const Tuning&) const = default;
};

// Returns the defaults for that many ranks, as ANYCCL_ORDERED_TUNING changes them.
Tuning read_tuning(size_t ranks);

class Rounds {
 public:
  struct Round {
    Call collect;
    device::direct::SlotArguments fold;  // This rank has nothing to fold if its `bytes` are 0.
    std::optional<Call> spread;
  };

  Rounds(const Tuning& tuning, char* staging, int rank, int size);

  // This is the same on all ranks.
  size_t count(const Call& call) const;
  // The result is valid until the next plan().
  const Round& plan(const Call& call, size_t index);

 private:
  bool is_one_shot(const Call& call) const;
  Part piece_of(Part whole, size_t index) const;
  void plan_one_shot(const Call& call, size_t index);
  void plan_parts(const Call& call, size_t index);
  void plan_slices(const Call& call, size_t index);
  void plan_all_gather(const Call& call, Part sent, Part own, char* result);
  void plan_exchange(const Call& call, char* result);
  void plan_fold(const Call& call, Part own, size_t stride, char* result);

  Tuning tuning_;
  char* staging_;
  int rank_;
  size_t size_;
  size_t slot_bytes_;
  Round round_{};
  UnevenParts collected_;  // Its `in` says which part of the input each rank folds in this round.
  UnevenParts spread_;
};

}  // namespace anyccl::runtime::ordered
