#pragma once

#include <cstdint>
#include <string>

namespace anyccl::release {

// Receives the messages and the progress of long-running work. Any thread may call it.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void note(const std::string& text) = 0;
  virtual void warn(const std::string& text) = 0;
  // Adds to the number of bytes that a transfer expects, and to the number that it has done. Either may be negative, to
  // take back an earlier count.
  virtual void advance(int64_t expected, int64_t done) = 0;
  // Long waits call this often. It may throw in order to cancel the work.
  virtual void check_cancelled() {}
};

}  // namespace anyccl::release
