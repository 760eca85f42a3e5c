#pragma once

#include "release/bisect/hunt.hpp"

namespace anyccl::release::bisect {

// A whole search, from its journal's last state down to the innermost culprit.
class Bisection {
 public:
  // `echo`, if there is one, gets the output of tests and builds.
  Bisection(Settings settings, Journal& journal, std::function<void(std::string_view)> echo, Reporter& reporter);

  // The commit to test, installed. Nothing once the journal has the answer.
  std::optional<Candidate> next();
  void run(bool prefetches);

 private:
  // Records the last level's answer. True if it has opened another.
  bool conclude();
  std::optional<Range> way_on(Answer& answer);
  // Finds the programs that the commands have written since the last call.
  void note_outputs();

  Settings settings_;
  Journal& journal_;
  Workshop workshop_;
  Reporter& reporter_;
  std::optional<Hunt> hunt_;
  std::map<std::string, std::filesystem::file_time_type> written_;
};

}  // namespace anyccl::release::bisect
