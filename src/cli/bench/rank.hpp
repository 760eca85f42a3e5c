#pragma once

#include <memory>
#include <optional>

#include "anyccl/anyccl.hpp"
#include "cli/bench/pattern.hpp"
#include "cli/bench/plan.hpp"

namespace anyccl::cli::bench {

// One measurement. A row of the table has two, one out of place and one in place.
struct Case {
  const Collective* collective;
  anyccl_dtype dtype;
  anyccl_op op;
  int root;
  size_t count;  // The count that the call takes, which for some collectives is per rank.
  bool in_place;
};

// A rank's communicator, stream and buffers.
class Rank {
 public:
  // Both buffers hold `bytes`. They come from anyccl_alloc on a GPU, and on the host if that is asked for.
  Rank(Communicator comm, size_t bytes, bool from_anyccl = false);

  Communicator& comm() { return comm_; }
  void* stream() const { return stream_; }

  // Collective. Calls that are prepared after this use buffers in a symmetric heap.
  void move_to_heap();

  // Fills the input and poisons the output.
  void prepare(const Case& what, const Pattern& pattern);
  void issue();
  void wait() { comm_.wait(stream_); }
  size_t count_wrong(const Pattern& pattern);

  // An all-gather of a few bytes in three steps, so that one thread can do it for several ranks in a group.
  void stage_value(std::span<const std::byte> value);
  void issue_values();
  void fetch_values(std::span<std::byte> values);

 private:
  std::byte* allocate(size_t bytes, bool from_anyccl);
  size_t blocks(bool wide) const { return wide ? static_cast<size_t>(comm_.size()) : 1; }
  template <class Write>
  void write_to(std::byte* buffer, size_t bytes, Write write);
  std::span<const std::byte> read_from(const std::byte* buffer, size_t bytes);

  Communicator comm_;
  Stream stream_;
  bool on_gpu_;
  size_t bytes_;
  std::optional<SymmetricHeap> heap_;
  std::vector<std::shared_ptr<void>> allocations_;
  std::byte* first_;
  std::byte* second_;
  std::byte* gathered_;
  size_t value_bytes_ = 0;
  std::vector<std::byte> host_copy_;

  Case case_ = {};
  anyccl_call call_ = {};
  std::byte* in_ = nullptr;
  std::byte* out_ = nullptr;
  // For the uneven collectives, odd ranks' parts are half as long.
  std::vector<size_t> counts_;
  std::vector<size_t> own_counts_;
  std::vector<size_t> offsets_;
};

inline constexpr size_t kLargestValue = 256;

}  // namespace anyccl::cli::bench
