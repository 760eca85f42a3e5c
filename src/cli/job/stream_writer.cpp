#include "cli/job/stream_writer.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <string>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/threads.hpp"

namespace anyccl::cli {

struct StreamWriter::State {
  int stream = -1;
  base::Descriptor changes{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex;
  std::condition_variable queued;
  std::string queue;
  std::atomic<size_t> backlog = 0;
  std::atomic<int> error = 0;

  std::string take() {
    std::unique_lock lock(mutex);
    queued.wait(lock, [&] { return !queue.empty(); });
    return std::exchange(queue, {});
  }

  // A pipe takes PIPE_BUF bytes in one piece, so other writers cannot cut a line that is no longer than that.
  void drain(std::string_view lines) {
    while (!lines.empty() && error == 0) {
      const size_t last_break = lines.substr(0, PIPE_BUF).rfind('\n');
      const size_t piece = last_break != std::string_view::npos ? last_break + 1 : lines.substr(0, PIPE_BUF).size();
      if (const ssize_t written = ::write(stream, lines.data(), piece); written >= 0) {
        lines.remove_prefix(static_cast<size_t>(written));
        backlog -= static_cast<size_t>(written);
      } else if (errno == EAGAIN) {
        pollfd writable = {stream, POLLOUT, 0};
        poll(&writable, 1, -1);
      } else if (errno != EINTR) {
        error = errno;
      }
    }
    eventfd_write(changes.get(), 1);
  }
};

StreamWriter::StreamWriter(int stream) : state_(std::make_shared<State>()) {
  if (!state_->changes) base::throw_errno("cannot create an eventfd");
  state_->stream = stream;
  base::start_background_thread("anyccl-output", [state = state_] {
    while (state->error == 0) state->drain(state->take());
  });
}

void StreamWriter::write(std::string_view lines) {
  if (error() != 0) return;
  const std::lock_guard lock(state_->mutex);
  state_->queue += lines;
  state_->backlog += lines.size();
  state_->queued.notify_one();
}

size_t StreamWriter::backlog() const { return error() == 0 ? state_->backlog.load() : 0; }
bool StreamWriter::is_full() const { return backlog() >= size_t{256} << 10; }
int StreamWriter::error() const { return state_->error; }
int StreamWriter::changes() const { return state_->changes.get(); }

void StreamWriter::acknowledge() const {
  eventfd_t count = 0;
  eventfd_read(changes(), &count);
}

}  // namespace anyccl::cli
