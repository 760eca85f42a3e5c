// Finds GPU code that lies among other data. A program hands such code to the driver itself, as cuFFT does.
#pragma once

#include "release/fatbin/unit.hpp"

namespace anyccl::release::fatbin {

// One object searches one file.
class EmbeddedCodeFinder {
 public:
  explicit EmbeddedCodeFinder(std::vector<Unit>& found) : found_(found) {}

  // `section` is the name of the section that these bytes are, or else empty.
  void search(Bytes bytes, std::string_view section = {});

 private:
  std::vector<Unit>& found_;
  size_t false_starts_ = 0;
};

}  // namespace anyccl::release::fatbin
