#pragma once

#include "runtime/comm/agreement.hpp"

namespace anyccl::runtime {

// Zeroed host memory that all members of a team map. The last to let go frees it.
class CommonMemory {
 public:
  // Collective among the members.
  CommonMemory(Team& team, const char* activity, size_t bytes);
  CommonMemory(const CommonMemory&) = delete;
  CommonMemory& operator=(const CommonMemory&) = delete;
  ~CommonMemory();

  // Aligned to a page.
  std::byte* data() const;
  const Arena& arena() const { return *arena_; }

 private:
  std::atomic<uint32_t>& holders() const;

  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Mapping> mapping_;
};

}  // namespace anyccl::runtime
