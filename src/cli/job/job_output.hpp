#pragma once

#include <poll.h>
#include <unistd.h>

#include <cstddef>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "cli/job/stream_writer.hpp"
#include "cli/job/tagged_output.hpp"

namespace anyccl::cli {

// All that the launcher writes: the ranks' tagged lines and its own messages. No function here blocks.
class JobOutput {
 public:
  JobOutput();

  // Returns the pipe that a rank gets in place of `stream`, which is STDOUT_FILENO or STDERR_FILENO.
  base::Descriptor pipe_for(int rank, int stream);
  void say(const std::string& message);

  // Returns the descriptors to wait for. Pass the same entries to serve() once poll has filled them in.
  std::vector<pollfd> watched() const;
  void serve(const std::vector<pollfd>& polled);
  // Takes what the ranks have written so far, and with finish() their unfinished lines too.
  void catch_up();
  void finish();

  size_t backlog() const;
  // Says how much of the standard output will not be written, because the caller will wait no longer for its reader.
  void abandon();
  bool has_lost_output() const;

 private:
  StreamWriter& writer_of(int stream) { return writers_[stream == STDOUT_FILENO ? 0 : writers_.size() - 1]; }

  // If both streams are the same file, one writer serves both, which keeps their lines whole and in order.
  std::vector<StreamWriter> writers_;
  std::vector<TaggedOutput> pipes_;
  bool reported_loss_ = false;
};

}  // namespace anyccl::cli
