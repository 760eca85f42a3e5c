// The communicator of the fake NCCLs and RCCLs.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "support/fakes/fabric.hpp"

namespace anyccl::fake {

inline constexpr int kBadArgument = 4;
inline constexpr int kBadUsage = 5;
inline constexpr int kInProgress = 7;

struct Comm {
  int device;
  bool blocks;
  std::shared_ptr<Fabric> fabric{};
  std::atomic<bool> is_creating = false;  // It is being made, or another is being made from it.
  std::atomic<int> polls_in_progress = 0;
  std::atomic<bool> ended = false;
  // The mutex of the registry guards these two.
  std::map<const void*, size_t> registered{};
  std::map<int, uint64_t> scalars{};
};

inline Comm& comm_of(void* handle) { return *static_cast<Comm*>(handle); }
int refuse(int result, const std::string& why);

// As in the real libraries, making a communicator is a job that the end of a group runs on a thread.
struct CreationJob {
  Comm* comm;  // It is in progress meanwhile.
  std::function<int()> run;
};
int create_in_group(CreationJob job);
int run_creations(const std::vector<CreationJob>& jobs);

}  // namespace anyccl::fake
