#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace anyccl::cli {

// A pipe whose lines are copied to one of our streams, whole and with a tag in front.
class TaggedOutput {
 public:
  TaggedOutput(std::string tag, int destination);

  // For the child. Only once.
  base::Descriptor take_writing_end() { return std::move(writing_end_); }
  // -1 once the pipe has ended.
  int fd() const { return reading_end_.get(); }

  // Copies what has arrived, and returns whether anything had.
  bool pump();
  // Copies the rest, without waiting for writers that are still around.
  void finish();

 private:
  void emit(bool unfinished_line_too);

  std::string tag_;
  int destination_;
  base::Descriptor reading_end_;
  base::Descriptor writing_end_;
  std::string held_;
};

}  // namespace anyccl::cli
