// Runs one collective on seeded inputs, and compares every byte of both buffers, and of the memory around them, with a
// model of the API. It uses only the public interface, so it is the same for every back end.
#pragma once

#include <vector>

#include "runtime/conformance/capabilities.hpp"
#include "support/platform.hpp"

namespace anyccl::test {

struct Case {
  anyccl_collective kind;  // With ANYCCL_SEND, rank r sends to rank (r + root) % size.
  anyccl_dtype dtype = ANYCCL_F32;
  anyccl_op op = ANYCCL_SUM;
  size_t count = 0;  // If the ranks' counts differ, this is the largest.
  int root = 0;
  bool in_place = false;
  size_t misalignment = 0;  // This is in bytes on the host, and in elements on a GPU.

  uint64_t seed() const;
};

class Checker {
 public:
  Checker(const Platform& platform, Communicator& comm);

  // If the table of capabilities says that the back end lacks the call, it must be refused and change no memory.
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
  const Capabilities capabilities_;
  Communicator& comm_;
  Stream stream_;
  Buffer<std::byte> allocated_;
  std::optional<SymmetricHeap> heap_;
  std::span<std::byte> symmetric_;
  Bytes ordinary_;
  std::vector<uint64_t> host_ids_;
  uint64_t seed_ = 0;  // The seed of the case that is running.
};

}  // namespace anyccl::test
