#pragma once

#include "runtime/backend/agreement.hpp"

namespace anyccl::runtime {

// Zeroed host memory that all members of a node group map. The last living member to let go of it frees it.
class NodeMemory {
 public:
  // All members call this together.
  NodeMemory(NodeGroup& node, const char* activity, size_t bytes);
  NodeMemory(const NodeMemory&) = delete;
  NodeMemory& operator=(const NodeMemory&) = delete;
  ~NodeMemory();

  // The memory is aligned to a page.
  std::byte* data() const;
  const Arena& arena() const { return *arena_; }

 private:
  struct Header;

  Header& header() const;
  void take_reference(std::shared_ptr<Mapping> mapping);

  std::shared_ptr<Arena> arena_;
  size_t me_;
  std::shared_ptr<Mapping> mapping_;
};

}  // namespace anyccl::runtime
