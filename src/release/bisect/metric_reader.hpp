// Reads the measurement from a test's output.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "release/support/regex.hpp"

namespace anyccl::release::bisect {

struct Reading {
  std::optional<double> value = {};
  std::string warning = {};  // Names something that the regex has captured and that is probably not what was meant.
};

class MetricReader {
 public:
  // `metric` is a regex, or a key of `anyccl bench --json`. Throws if it is invalid.
  explicit MetricReader(const std::string& metric);

  Reading read(std::string_view output) const;

 private:
  Regex pattern_;
};

}  // namespace anyccl::release::bisect
