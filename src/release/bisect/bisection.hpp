#pragma once

#include "release/bisect/range_search.hpp"

namespace anyccl::release::bisect {

// Drives a whole bisection, starting from the state in its journal. It searches one range after another, because a
// culprit may be a merge or a submodule update with a range of commits inside it.
class Bisection {
 public:
  // If `echo` is set, it receives the output of tests and builds.
  Bisection(BisectSettings settings, Journal& journal, std::function<void(std::string_view)> echo, Reporter& reporter);

  // Installs the next commit to test and returns it. Returns nothing once the journal has the answer.
  std::optional<Candidate> next();
  void run(bool prefetches);

 private:
  // Records the answer of the last level. Returns true if that has opened another level.
  bool conclude();
  std::optional<Range> inner_range(Answer& answer);
  // Finds which of the recorded programs the test or the build has written since the last call, and tells the journal.
  void note_outputs();

  BisectSettings settings_;
  Journal& journal_;
  CommandContext context_;
  Reporter& reporter_;
  std::optional<RangeSearch> search_;
  std::map<std::string, std::filesystem::file_time_type> written_;
};

}  // namespace anyccl::release::bisect
