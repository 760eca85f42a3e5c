// One run of the test, and what it says.
#pragma once

#include "release/bisect/builds/installer.hpp"

namespace anyccl::release::bisect {

struct Result {
  enum class Outcome {
    passed,
    failed,
    measured,
    skipped,  // The test says that this commit cannot be tested.
    spoiled,  // It failed in another way than the one sought, or measured nothing.
  };

  // As a shell says that it cannot find or run a program.
  bool could_not_start() const;

  Outcome outcome = Outcome::passed;
  double value = 0;
  std::string detail = {};
  double seconds = 0;
  std::string log = {};
};

class Trial {
 public:
  // Refuses a pattern or a metric that cannot work.
  explicit Trial(const TestSettings& settings);

  // Refuses if the test asks to stop the search. While nothing has worked yet (`is_first`), it also refuses what looks
  // like a mistake in the command line.
  Result run(const Environment& environment, const Workshop& workshop, const std::string& name, bool is_first) const;

 private:
  Result judge(const Ending& ending, std::string_view output) const;
  std::optional<double> measure(std::string_view output) const;

  const TestSettings& settings_;
  std::optional<Pattern> sought_;
  std::optional<Pattern> metric_;
};

}  // namespace anyccl::release::bisect
