// Runs one collective on seeded inputs, and compares every byte of both buffers, and of the memory around them, with a
// model of the API. It uses only the public interface, so it is the same for every back end.
#pragma once

#include <vector>

#include "support/platform.hpp"

namespace anyccl::test {

struct Case {
  anyccl_collective kind;  // ANYCCL_SEND: each rank sends to the one `root` places on.
  anyccl_dtype dtype = ANYCCL_F32;
  anyccl_op op = ANYCCL_SUM;
  size_t count = 0;  // With uneven counts, the largest.
  int root = 0;
  bool in_place = false;
  size_t misalignment = 0;  // In bytes; on GPUs in elements.

  uint64_t seed() const;
};

class Checker {
 public:
  Checker(const Platform& platform, Communicator& comm);

  // Does nothing for a call that the back end says it lacks, other than to see that it is refused.
  void run(const Case& what);

 private:
  struct Layout;
  using Bytes = std::vector<std::byte>;

  Layout layout_of(const Case& what, int rank) const;
  uint64_t input_element(const Case& what, int rank, size_t index) const;
  anyccl_status call(const Case& what, const Layout& layout, const void* in, void* out);
  void expect_reduction(const Case& what, const Layout& layout, std::byte* expected, const std::byte* actual) const;
  uint64_t fold_across_hosts(const Case& what, const std::vector<uint64_t>& inputs) const;
  void expect_copies(const Case& what, const Layout& layout, std::byte* expected) const;
  std::byte* memory(size_t bytes);

  const Platform& platform_;
  Communicator& comm_;
  Stream stream_;
  Buffer<std::byte> allocated_;
  std::optional<SymmetricHeap> heap_;
  std::span<std::byte> symmetric_;
  Bytes ordinary_;
  std::vector<uint64_t> host_ids_;
  uint64_t seed_ = 0;  // Of the case being run.
};

bool reduces(anyccl_collective kind);
bool has_root(anyccl_collective kind);

}  // namespace anyccl::test
