// How the fake collective libraries move data between processes: a byte pipe in shared memory for each pair of ranks.
// Like the real ones it checks nothing, so unequal calls hang or give garbage, and a dead peer is waited for for ever.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <vector>

namespace anyccl::fake {

struct FabricId {
  int pid;
  int fd;
};

enum class Lane { collectives, transfers, bootstrap };

struct Move {
  Lane lane;
  bool sends;
  int peer;
  std::byte* data;
  size_t bytes;
};

class Fabric {
 public:
  static FabricId create();
  // Returns when all ranks have joined.
  Fabric(FabricId id, int rank, int size);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  // Progresses all moves together, in order for each pipe. Returns false if it was stopped.
  bool run(std::vector<Move> moves, bool can_be_stopped = true);
  void stop() { stopped_ = true; }

  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  struct Pipe;
  struct Shared;
  Pipe& pipe_for(const Move& move) const;

  int rank_;
  int size_;
  Shared* shared_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace anyccl::fake
