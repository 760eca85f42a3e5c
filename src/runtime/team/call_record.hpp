#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <optional>
#include <vector>

#include "base/hash.hpp"
#include "runtime/comm/call.hpp"
#include "runtime/team/member_set.hpp"

namespace anyccl::runtime {

struct RecordedCall {
  uint64_t number = 0;    // Among all calls of this rank on the communicator, from 1.
  uint32_t sequence = 0;  // Among its collectives; or among its sends to, or receives from, that peer. Wraps.
  uint32_t history = 0;   // A hash of the collectives up to this one.
  Signature signature;
};

// A rank's recent calls, in shared memory. The rank writes; peers and `anyccl status` read at any time.
class CallRecord {
 public:
  // `peer` is the other end's member index, for a send or receive within the team.
  RecordedCall add(const Signature& signature, std::optional<size_t> peer = std::nullopt) {
    RecordedCall call{.number = queued_.load(std::memory_order_relaxed) + 1, .signature = signature};
    if (is_transfer(static_cast<anyccl_collective>(signature.kind))) {
      add_transfer(call, peer);
    } else {
      const auto words = std::bit_cast<std::array<uint64_t, 2>>(signature);
      const uint64_t sequence = collective_count_.load(std::memory_order_relaxed) + 1;
      history_ = base::mix(history_ ^ words[0], words[1] * 0x9e3779b97f4a7c15);
      call.sequence = static_cast<uint32_t>(sequence);
      call.history = static_cast<uint32_t>(history_);
      collectives_[sequence % collectives_.size()].write(call);
      collective_count_.store(sequence, std::memory_order_release);
    }
    queued_.store(call.number, std::memory_order_release);
    return call;
  }

  // A part of the all_to_all_v that is added next, for the other end to compare.
  void add_part(const Signature& part, size_t peer) {
    RecordedCall call{.number = queued() + 1, .signature = part};
    add_transfer(call, peer);
  }

  void mark_started(uint64_t number) { started_.store(number, std::memory_order_release); }
  void mark_finished(uint64_t number) { finished_.store(number, std::memory_order_release); }

  uint64_t queued() const { return queued_.load(std::memory_order_acquire); }
  uint64_t started() const { return started_.load(std::memory_order_acquire); }
  uint64_t finished() const { return finished_.load(std::memory_order_acquire); }
  uint64_t collective_count() const { return collective_count_.load(std::memory_order_acquire); }
  uint32_t transfer_count(anyccl_collective direction, size_t peer) const {
    return (direction == ANYCCL_SEND ? sent_ : received_)[peer].load(std::memory_order_acquire);
  }

  // Nothing if that collective has not been called yet, or too long ago.
  std::optional<RecordedCall> collective(uint64_t sequence) const;
  // Oldest first.
  std::vector<RecordedCall> transfers_after(uint64_t number) const;
  std::vector<RecordedCall> recent(size_t at_most) const;

 private:
  class Entry {
   public:
    void write(const RecordedCall& call) {
      const auto words = std::bit_cast<std::array<uint64_t, 4>>(call);
      words_[0].store(0, std::memory_order_relaxed);  // Readers compare the number before and after.
      for (size_t i = words.size(); i-- > 0;) words_[i].store(words[i], std::memory_order_release);
    }
    std::optional<RecordedCall> read() const;

   private:
    std::array<std::atomic<uint64_t>, 4> words_;
  };

  void add_transfer(RecordedCall& call, std::optional<size_t> peer);

  std::atomic<uint64_t> queued_;
  std::atomic<uint64_t> started_;
  std::atomic<uint64_t> finished_;
  std::atomic<uint64_t> collective_count_;
  std::atomic<uint64_t> transfer_total_;
  uint64_t history_;
  alignas(64) std::array<Entry, 1024> collectives_;  // About as many as a GPU's launch queue holds.
  std::array<Entry, 1024> transfers_;
  std::array<std::atomic<uint32_t>, kMaxMembers> sent_;
  std::array<std::atomic<uint32_t>, kMaxMembers> received_;
};

}  // namespace anyccl::runtime
