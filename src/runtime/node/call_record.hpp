#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <optional>
#include <vector>

#include "base/hash.hpp"
#include "runtime/core/signature.hpp"
#include "runtime/node/member_set.hpp"

namespace anyccl::runtime {

struct RecordedCall {
  uint64_t number = 0;  // Its place among all calls of this rank on the communicator, from 1.
  // Its place among the rank's collectives, or among its sends to (or receives from) that peer. It wraps around.
  uint32_t sequence = 0;
  uint32_t history = 0;  // A hash of all collectives up to and including this one.
  Signature signature;
};

// A rank's recent calls, in shared memory: a flight recorder. Only the rank writes to it. Its peers and `anyccl status`
// read it at any time and take no lock, so a rank that is stopped or killed cannot block them.
//
// The calls lie in two rings, one for collectives and one for sends and receives. Each entry is a sequence lock whose
// counter is the call's number. The writer sets the number to 0, stores the other words, and stores the new number
// last. A reader loads the number, then the other words, then the number again. Numbers never repeat, so if it saw the
// same number twice, and not 0, all the words belong to that call.
//
// For example, rank 1 starts to read the entry of call 5 while rank 0 overwrites it with call 1029:
//
//   rank 0:              number = 0,  words = ...,              number = 1029
//   rank 1:  number? 5,                             words? ...,                number? 0 or 1029
//
// Rank 1 saw a new word, whose store releases the 0 before it, so its second load cannot give 5. It drops the entry.
class CallRecord {
 public:
  // The length of each ring. That is about as many calls as a GPU's launch queue holds.
  static constexpr size_t kKept = 1024;

  // Both return the call's number.
  uint64_t add_collective(const Signature& signature) {
    const uint64_t number = queued_.load(std::memory_order_relaxed) + 1;
    const uint64_t sequence = collective_count_.load(std::memory_order_relaxed) + 1;
    history_ = base::mix(history_, signature.fingerprint());
    collectives_[sequence % collectives_.size()].write(number, static_cast<uint32_t>(sequence),
                                                       static_cast<uint32_t>(history_), signature);
    collective_count_.store(sequence, std::memory_order_release);
    queued_.store(number, std::memory_order_release);
    return number;
  }
  // `peer` is the member at the other end, if that rank is on this host.
  uint64_t add_point_to_point(const Signature& signature, std::optional<size_t> peer) {
    const uint64_t number = queued_.load(std::memory_order_relaxed) + 1;
    add_transfer(number, signature, peer);
    queued_.store(number, std::memory_order_release);
    return number;
  }

  // Adds a part of the all_to_all_v that will be added next, so that the part's other end can compare it.
  void add_part(const Signature& part, size_t peer) { add_transfer(queued() + 1, part, peer); }

  void mark_started(uint64_t number) { started_.store(number, std::memory_order_release); }
  void mark_finished(uint64_t number) { finished_.store(number, std::memory_order_release); }

  // These give the number of the newest call that has reached each state.
  uint64_t queued() const { return queued_.load(std::memory_order_acquire); }
  uint64_t started() const { return started_.load(std::memory_order_acquire); }
  uint64_t finished() const { return finished_.load(std::memory_order_acquire); }

  uint64_t collective_count() const { return collective_count_.load(std::memory_order_acquire); }
  uint32_t transfer_count(anyccl_collective direction, size_t peer) const {
    return (direction == ANYCCL_SEND ? sent_ : received_)[peer].load(std::memory_order_acquire);
  }

  // Returns nothing if that collective has not been called yet, or has been overwritten.
  std::optional<RecordedCall> collective(uint64_t sequence) const;
  // Both lists begin with the oldest call.
  std::vector<RecordedCall> transfers_after(uint64_t number) const;
  std::vector<RecordedCall> recent(size_t at_most) const;

 private:
  class Entry {
   public:
    // The words are those of a RecordedCall.
    void write(uint64_t number, uint32_t sequence, uint32_t history, const Signature& signature) {
      words_[0].store(0, std::memory_order_relaxed);
      words_[1].store(std::bit_cast<uint64_t>(std::array{sequence, history}), std::memory_order_release);
#pragma GCC unroll 8
      for (size_t i = 0; i < Signature::kWords; ++i) words_[2 + i].store(signature.word(i), std::memory_order_release);
      words_[0].store(number, std::memory_order_release);
    }
    std::optional<RecordedCall> read() const;

   private:
    static constexpr size_t kWords = sizeof(RecordedCall) / sizeof(uint64_t);
    std::array<std::atomic<uint64_t>, kWords> words_;
  };

  void add_transfer(uint64_t number, const Signature& signature, std::optional<size_t> peer);

  std::atomic<uint64_t> queued_;
  std::atomic<uint64_t> started_;
  std::atomic<uint64_t> finished_;
  std::atomic<uint64_t> collective_count_;
  std::atomic<uint64_t> transfer_total_;
  uint64_t history_;
  alignas(64) std::array<Entry, kKept> collectives_;
  std::array<Entry, kKept> transfers_;
  std::array<std::atomic<uint32_t>, kMaxMembers> sent_;
  std::array<std::atomic<uint32_t>, kMaxMembers> received_;
};

}  // namespace anyccl::runtime
