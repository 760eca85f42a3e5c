#include <memory>

#include "cli/commands/commands.hpp"
#include "cli/job/job.hpp"

namespace anyccl::cli {

Command run_command() {
  struct Arguments {
    Job job;
    std::string bind = "cores";
  };
  const auto given = std::make_shared<Arguments>();
  return {
      .name = "run",
      .summary = "Start a program as N ranks on this host",
      .example = "anyccl run -n 4 --tag-output -- ./train --epochs 3",
      .flags = {{"-n,--ranks", "N", "Number of ranks", &given->job.ranks, true},
                {"--bind", "HOW", "cores (default): give each rank its share of the cores; or none", &given->bind},
                {"--tag-output", "", "Begin each line of output with its rank", &given->job.tag_output},
                {"--keep-going", "", "Let the other ranks go on when one fails; the exit status is still that rank's",
                 &given->job.keep_going},
                {"--grace", "SECONDS", "Time between SIGTERM and SIGKILL when the job is ended (3)",
                 &given->job.grace}},
      .run =
          [given](const Invocation& invocation) {
            if (invocation.program.empty()) throw UsageError("no program to run; put it after --");
            if (given->bind != "cores" && given->bind != "none")
              throw UsageError("--bind takes cores or none, not " + given->bind);
            if (!(given->job.grace >= 0)) throw UsageError("--grace takes a number of seconds");
            given->job.bind = given->bind == "cores";
            given->job.program = invocation.program;
            return run_job(given->job);
          },
      .takes_program = true,
  };
}

}  // namespace anyccl::cli
