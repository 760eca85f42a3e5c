#include "cli/job/tagged_output.hpp"

#include <fcntl.h>

#include <array>
#include <tuple>

#include "base/process.hpp"

namespace anyccl::cli {
namespace {

constexpr size_t kPipeBytes = 65536;
constexpr size_t kLongestLine = size_t{1} << 20;

}  // namespace

TaggedOutput::TaggedOutput(std::string tag, StreamWriter destination)
    : tag_(std::move(tag)), destination_(std::move(destination)) {
  std::tie(reading_end_, writing_end_) = base::make_pipe();
  fcntl(reading_end_.get(), F_SETFL, O_NONBLOCK);
}

bool TaggedOutput::pump() {
  if (!reading_end_) return false;
  std::array<char, kPipeBytes> block{};
  const ssize_t got = read(reading_end_.get(), block.data(), block.size());
  if (got < 0) return false;
  held_.append(block.data(), static_cast<size_t>(got));
  if (got == 0) reading_end_.reset();
  emit(got == 0 || held_.size() > kLongestLine);
  return got > 0;
}

void TaggedOutput::finish() {
  for (size_t rest = kLongestLine; rest > 0 && pump();) rest -= kPipeBytes;
  emit(true);
}

void TaggedOutput::emit(bool unfinished_line_too) {
  if (unfinished_line_too && !held_.empty() && held_.back() != '\n') held_ += '\n';
  std::string lines;
  size_t start = 0;
  for (size_t end = held_.find('\n'); end != std::string::npos; start = end + 1, end = held_.find('\n', start)) {
    lines.append(tag_).append(held_, start, end + 1 - start);
  }
  held_.erase(0, start);
  destination_.write(lines);
  // If our output cannot be written, close the pipe, so that the rank's writes fail as they would without the launcher.
  if (destination_.error() != 0) reading_end_.reset();
}

}  // namespace anyccl::cli
