#pragma once

#include <cstdint>
#include <string>

namespace anyccl::release {

// Where long work says how it goes. Any thread may call it.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void note(const std::string& text) = 0;
  virtual void warn(const std::string& text) = 0;
  // Bytes of a transfer: those found to lie ahead, and those that are done. Both may be taken back.
  virtual void advance(int64_t expected, int64_t done) = 0;
  // Called often during long waits. It may throw, to call the work off.
  virtual void check_in() {}
};

}  // namespace anyccl::release
