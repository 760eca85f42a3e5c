// Runs the user's test once, and interprets its exit status and output.
#pragma once

#include "release/bisect/builds/installer.hpp"
#include "release/bisect/metric_reader.hpp"

namespace anyccl::release::bisect {

struct TestResult {
  enum class Outcome {
    passed,
    failed,
    measured,
    skipped,  // The test says that this commit cannot be tested.
    spoiled,  // It failed in another way than the one sought, or gave no measurement.
  };

  // Returns whether the exit status is one by which a shell says that it cannot find or run a program.
  bool could_not_start() const;

  Outcome outcome = Outcome::passed;
  double value = 0;
  std::string detail = {};
  double seconds = 0;
  std::string log = {};
  std::string last_lines = {};  // The end of the output, if it failed.
  std::string warning = {};     // See Reading::warning.
};

class TestRunner {
 public:
  // Throws if --pattern or --metric is invalid.
  explicit TestRunner(const TestSettings& settings);

  // Throws if the test's exit status asks to stop the search. `is_first` says that no run has given a result yet, and
  // then it also throws for what looks like a mistake in the command line.
  TestResult run(const Installation& installation, const CommandContext& context, const std::string& name,
                 bool is_first) const;

 private:
  TestResult judge(const ProcessExit& process_exit, std::string_view output) const;

  const TestSettings& settings_;
  std::optional<Regex> sought_;
  std::optional<MetricReader> metric_;
};

}  // namespace anyccl::release::bisect
