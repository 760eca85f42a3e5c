#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <vector>

#include "base/clock.hpp"

namespace anyccl::benchmarks {

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

inline double geometric_mean(const std::vector<double>& values) {
  double logarithms = 0;
  for (const double value : values) logarithms += std::log(value);
  return std::exp(logarithms / static_cast<double>(values.size()));
}

template <class Action>
double microseconds_of(Action action) {
  const base::Clock::time_point start = base::Clock::now();
  action();
  return base::to_seconds(base::Clock::now() - start) * 1e6;
}

inline int run_as_main(const char* name, void (*run)()) {
  try {
    run();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    return 1;
  }
}

}  // namespace anyccl::benchmarks
