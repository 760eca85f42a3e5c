#include "cli/job/job_output.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace anyccl::cli {

JobOutput::JobOutput() {
  struct stat output = {};
  struct stat errors = {};
  const bool same_file = fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
                         output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
  writers_.emplace_back(STDOUT_FILENO);
  if (!same_file) writers_.emplace_back(STDERR_FILENO);
}

base::Descriptor JobOutput::pipe_for(int rank, int stream) {
  return pipes_.emplace_back(base::concat("[", rank, "] "), writer_of(stream)).take_writing_end();
}

void JobOutput::say(const std::string& message) {
  writer_of(STDERR_FILENO).write("anyccl: " + base::printable(message) + "\n");
}

std::vector<pollfd> JobOutput::watched() const {
  std::vector<pollfd> entries;
  entries.reserve(pipes_.size() + writers_.size());
  for (const TaggedOutput& pipe : pipes_) entries.push_back({pipe.fd_to_watch(), POLLIN, 0});
  for (const StreamWriter& writer : writers_) entries.push_back({writer.changes(), POLLIN, 0});
  return entries;
}

void JobOutput::serve(const std::vector<pollfd>& polled) {
  for (const StreamWriter& writer : writers_) writer.acknowledge();
  if (const int error = writers_[0].error(); error != 0 && !std::exchange(reported_loss_, true))
    say("cannot write to standard output: " + base::errno_text(error));
  for (size_t i = 0; i < pipes_.size(); ++i) {
    if (polled[i].revents != 0) pipes_[i].pump();
  }
}

void JobOutput::catch_up() {
  for (TaggedOutput& pipe : pipes_) pipe.pump();
}

void JobOutput::finish() {
  for (TaggedOutput& pipe : pipes_) pipe.finish();
  pipes_.clear();
}

size_t JobOutput::backlog() const {
  size_t bytes = 0;
  for (const StreamWriter& writer : writers_) bytes += writer.backlog();
  // An error that is still to be reported counts as a byte, so that the caller goes on to serve() it.
  return bytes + (writers_[0].error() != 0 && !reported_loss_ ? 1 : 0);
}

void JobOutput::abandon() {
  if (const size_t bytes = writers_[0].backlog(); bytes != 0 && !std::exchange(reported_loss_, true))
    say(base::concat("cannot write the last ", bytes, " bytes to standard output: its reader has stalled"));
}

bool JobOutput::has_lost_output() const {
  return std::ranges::any_of(writers_,
                             [](const StreamWriter& writer) { return writer.backlog() != 0 || writer.error() != 0; });
}

}  // namespace anyccl::cli
