#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace anyccl::cli {

// Writes lines to one of our standard streams from a thread of its own, so that a reader that has stalled cannot block
// the caller. Making the stream non-blocking would not do, because other processes share that setting. Copies
// share one thread and one queue.
class StreamWriter {
 public:
  explicit StreamWriter(int stream);

  // Queues whole lines, and never blocks. After an error it drops them.
  void write(std::string_view lines);

  // Returns how many bytes are still to be written.
  size_t backlog() const;
  // While this is true, the caller should stop reading what it would write here.
  bool is_full() const;
  // Returns the errno of the write that failed, or 0.
  int error() const;

  // This descriptor becomes readable when the backlog shrinks or a write fails, and stays so until acknowledge().
  int changes() const;
  void acknowledge() const;

 private:
  struct State;
  std::shared_ptr<State> state_;  // The thread shares it, since it may stay blocked until the process exits.
};

}  // namespace anyccl::cli
