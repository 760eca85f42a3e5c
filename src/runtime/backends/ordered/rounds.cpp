#include "runtime/backends/ordered/rounds.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/align.hpp"
#include "base/environment.hpp"
#include "runtime/core/overrides.hpp"

namespace anyccl::runtime::ordered {
namespace {

// Pieces begin at multiples of this, so they hold whole elements and are as well aligned as their buffer.
constexpr size_t kGrain = 16;

constexpr std::array<std::pair<std::string_view, size_t Tuning::*>, 2> kSettings = {
    {{"staging", &Tuning::staging}, {"one_shot_to", &Tuning::one_shot_to}}};

size_t pieces_in(size_t bytes, size_t piece) { return (bytes + piece - 1) / piece; }

bool scatters(const Call& call) { return traits(call.kind).in.per_rank; }

char* output_at(const Call& call, size_t offset) { return static_cast<char*>(call.out) + offset; }

}  // namespace

Tuning read_tuning(size_t ranks) {
  constexpr size_t kMostStaging = size_t{1} << 30;  // The kernel counts bytes in 32 bits.
  Tuning tuning{.staging = size_t{64} << 20, .one_shot_to = ranks <= 2 ? kNever : (size_t{256} << 10) / ranks};
  constexpr const char* kVariable = "ANYCCL_ORDERED_TUNING";
  apply_overrides(kVariable, base::environment(kVariable).value_or(""), kSettings, tuning);
  tuning.staging = std::clamp(tuning.staging, ranks * kGrain, kMostStaging);
  return tuning;
}

Rounds::Rounds(const Tuning& tuning, char* staging, int rank, int size)
    : tuning_(tuning),
      staging_(staging),
      rank_(rank),
      size_(static_cast<size_t>(size)),
      slot_bytes_(tuning.staging / size_ / kGrain * kGrain),
      collected_{std::vector<Part>(size_), std::vector<Part>(size_)},
      spread_(collected_) {}

bool Rounds::is_one_shot(const Call& call) const { return !scatters(call) && call.bytes() <= tuning_.one_shot_to; }

size_t Rounds::count(const Call& call) const {
  if (call.uneven != nullptr) return pieces_in(std::ranges::max(call.uneven->in, {}, &Part::bytes).bytes, slot_bytes_);
  return pieces_in(call.bytes(), scatters(call) || is_one_shot(call) ? slot_bytes_ : slot_bytes_ * size_);
}

Part Rounds::piece_of(Part whole, size_t index) const {
  const size_t done = std::min(index * slot_bytes_, whole.bytes);
  return {whole.offset + done, std::min(whole.bytes - done, slot_bytes_)};
}

const Rounds::Round& Rounds::plan(const Call& call, size_t index) {
  round_.spread.reset();
  if (is_one_shot(call)) {
    plan_one_shot(call, index);
  } else if (scatters(call)) {
    plan_parts(call, index);
  } else {
    plan_slices(call, index);
  }
  return round_;
}

void Rounds::plan_one_shot(const Call& call, size_t index) {
  const Part piece = piece_of({0, call.bytes()}, index);
  if (call.kind == ANYCCL_REDUCE) {
    std::ranges::fill(collected_.in, Part{});
    collected_.in[static_cast<size_t>(call.root)] = piece;
    return plan_exchange(call, call.has_output(rank_) ? output_at(call, piece.offset) : nullptr);
  }
  plan_all_gather(call, piece, piece, output_at(call, piece.offset));
}

void Rounds::plan_parts(const Call& call, size_t index) {
  for (size_t rank = 0; rank < size_; ++rank)
    collected_.in[rank] = piece_of(call.part_for(static_cast<int>(rank)), index);
  char* const result = output_at(call, std::min(index * slot_bytes_, call.bytes()));
  if (size_ != 2 || call.uneven != nullptr) return plan_exchange(call, result);
  const auto me = static_cast<size_t>(rank_);
  plan_all_gather(call, collected_.in[1 - me], collected_.in[me], result);
}

void Rounds::plan_slices(const Call& call, size_t index) {
  const auto me = static_cast<size_t>(rank_);
  const size_t first = index * slot_bytes_ * size_;
  const size_t bytes = std::min(call.bytes() - first, slot_bytes_ * size_);
  const size_t slice = base::round_up(pieces_in(bytes, size_), kGrain);
  for (size_t rank = 0; rank < size_; ++rank) {
    const size_t before = std::min(rank * slice, bytes);
    collected_.in[rank] = {first + before, std::min(bytes - before, slice)};
  }
  const Part own = collected_.in[me];
  // A rank without an output keeps its result in its own slot, which the exchange leaves free.
  char* const result = call.has_output(rank_) ? output_at(call, own.offset) : staging_ + me * slot_bytes_;
  for (size_t rank = 0; rank < size_; ++rank) {
    spread_.in[rank] = rank != me && call.has_output(static_cast<int>(rank)) ? Part{0, own.bytes} : Part{};
    spread_.out[rank] = rank != me && call.has_output(rank_) ? collected_.in[rank] : Part{};
  }
  if (call.kind == ANYCCL_ALL_REDUCE && slice * size_ == bytes) {
    round_.spread = {
        .kind = ANYCCL_ALL_GATHER, .in = result, .out = output_at(call, first), .count = slice, .stream = call.stream};
  } else {
    round_.spread = {.kind = ANYCCL_ALL_TO_ALL_V,
                     .in = result,
                     .out = call.has_output(rank_) ? call.out : staging_,
                     .stream = call.stream,
                     .uneven = &spread_};
  }
  plan_exchange(call, result);
}

// The two pieces have the same size. The kernel reads `own` from the input, and ignores this rank's slot.
void Rounds::plan_all_gather(const Call& call, Part sent, Part own, char* result) {
  round_.collect = {.kind = ANYCCL_ALL_GATHER,
                    .in = call.in_at(sent.offset),
                    .out = staging_,
                    .count = sent.bytes,
                    .stream = call.stream};
  plan_fold(call, own, sent.bytes, result);
}

// A rank's own piece stays where it is, and the kernel reads it there.
void Rounds::plan_exchange(const Call& call, char* result) {
  const auto me = static_cast<size_t>(rank_);
  const Part own = std::exchange(collected_.in[me], {});
  for (size_t rank = 0; rank < size_; ++rank) collected_.out[rank] = {rank * slot_bytes_, rank != me ? own.bytes : 0};
  round_.collect = {
      .kind = ANYCCL_ALL_TO_ALL_V, .in = call.in, .out = staging_, .stream = call.stream, .uneven = &collected_};
  plan_fold(call, own, slot_bytes_, result);
}

void Rounds::plan_fold(const Call& call, Part own, size_t stride, char* result) {
  round_.fold = {.slots = staging_,
                 .own = static_cast<char*>(const_cast<void*>(call.in)) + own.offset,
                 .out = result,
                 .stride = static_cast<uint32_t>(stride),
                 .bytes = static_cast<uint32_t>(own.bytes),
                 .rank = rank_,
                 .size = static_cast<int32_t>(size_),
                 .dtype = call.dtype,
                 .op = call.op};
}

}  // namespace anyccl::runtime::ordered
