#pragma once

#include <string>
#include <utility>

#include "base/descriptor.hpp"
#include "cli/job/stream_writer.hpp"

namespace anyccl::cli {

// A pipe whose lines are copied to one of our own streams, each in one piece and with a tag in front.
class TaggedOutput {
 public:
  TaggedOutput(std::string tag, StreamWriter destination);

  // Returns the end for the child to write to. It may be called only once.
  base::Descriptor take_writing_end() { return std::move(writing_end_); }
  // Returns -1 once the pipe has been closed, and while the destination is full, which makes the rank wait.
  int fd_to_watch() const { return destination_.is_full() ? -1 : reading_end_.get(); }

  // Copies what has arrived, and returns whether anything had.
  bool pump();
  // Copies what is left, without waiting for writers that still have the pipe open.
  void finish();

 private:
  void emit(bool unfinished_line_too);

  std::string tag_;
  StreamWriter destination_;
  base::Descriptor reading_end_;
  base::Descriptor writing_end_;
  std::string held_;
};

}  // namespace anyccl::cli
