#include "support/fakes/fabric.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

namespace anyccl::fake {
namespace {

constexpr size_t kMostRanks = 16;
constexpr size_t kPipeBytes = 256 << 10;

void idle(int rounds) {
  if (rounds < 200) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
}

}  // namespace

struct Fabric::Pipe {
  std::atomic<size_t> written;
  std::atomic<size_t> read;
  std::array<std::byte, kPipeBytes> data;
};

struct Fabric::Shared {
  std::atomic<int> joined;
  std::array<Pipe, 3 * kMostRanks * kMostRanks> pipes;
};

FabricId Fabric::create() {
  const int fd = memfd_create("fake-fabric", MFD_CLOEXEC);
  if (ftruncate(fd, sizeof(Shared)) != 0) std::abort();
  return {getpid(), fd};
}

Fabric::Fabric(FabricId id, int rank, int size) : rank_(rank), size_(size) {
  const int fd = open(("/proc/" + std::to_string(id.pid) + "/fd/" + std::to_string(id.fd)).c_str(), O_RDWR | O_CLOEXEC);
  // The rank that made the id has died. A real library would wait for ever, and so does this: the thread gets no
  // signal.
  if (fd < 0) pause();
  shared_ = static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
  close(fd);
  ++shared_->joined;
  for (int rounds = 0; shared_->joined < size; ++rounds) idle(rounds);
}

Fabric::~Fabric() { munmap(shared_, sizeof(Shared)); }

Fabric::Pipe& Fabric::pipe_for(const Move& move) const {
  const auto from = static_cast<size_t>(move.sends ? rank_ : move.peer);
  const auto to = static_cast<size_t>(move.sends ? move.peer : rank_);
  return shared_->pipes.at((static_cast<size_t>(move.lane) * kMostRanks + from) * kMostRanks + to);
}

bool Fabric::run(std::vector<Move> moves, bool can_be_stopped) {
  for (int idle_rounds = 0;; ++idle_rounds) {
    std::erase_if(moves, [](const Move& move) { return move.bytes == 0; });
    if (moves.empty()) return true;
    if (stopped_ && can_be_stopped) return false;
    std::vector<std::pair<Pipe*, bool>> served;
    for (Move& move : moves) {
      Pipe& pipe = pipe_for(move);
      if (std::ranges::count(served, std::pair(&pipe, move.sends)) != 0) continue;
      served.emplace_back(&pipe, move.sends);
      std::atomic<size_t>& position = move.sends ? pipe.written : pipe.read;
      const size_t filled = pipe.written - pipe.read;
      const size_t at = position % kPipeBytes;
      const size_t bytes = std::min({move.bytes, kPipeBytes - at, move.sends ? kPipeBytes - filled : filled});
      if (bytes == 0) continue;
      std::memcpy(move.sends ? &pipe.data[at] : move.data, move.sends ? move.data : &pipe.data[at], bytes);
      position += bytes;
      move.data += bytes;
      move.bytes -= bytes;
      idle_rounds = 0;
    }
    if (idle_rounds > 0) idle(idle_rounds);
  }
}

}  // namespace anyccl::fake
