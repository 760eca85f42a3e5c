#include "runtime/bootstrap/failure_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "runtime/bootstrap/failed_rank.hpp"
#include "runtime/bootstrap/folder.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime {
namespace {

struct FailureFile {
  uint32_t attempt;
  FaultRecord fault;
};

// Files that are still being written have a longer name, and so do not match.
std::vector<std::string> find_failure_files(const std::string& root, const std::string& prefix) {
  return base::find_paths(root, prefix + std::string(base::hex(0).size(), '?'));
}

// Other users may be able to write to the folder.
std::optional<FailureFile> read_failure_file(const std::string& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0 || status.st_uid != geteuid() || !S_ISREG(status.st_mode)) return std::nullopt;
  const std::string content = base::read_file(path).value_or("");
  if (content.size() != sizeof(FailureFile)) return std::nullopt;
  FailureFile file;
  std::memcpy(&file, content.data(), sizeof file);
  return file;
}

}  // namespace

FailureFiles::FailureFiles(std::string root, const std::string& key, uint32_t attempt)
    : root_(std::move(root)), prefix_(rendezvous_name(key) + "-failure-"), attempt_(attempt) {
  for (std::string& path : find_failure_files(root_, prefix_)) ignored_.insert(std::move(path));
}

FailureFiles::~FailureFiles() {
  while (base::Clock::now() < linger_until_ && access(path_.c_str(), F_OK) == 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  if (is_own_) unlink(path_.c_str());
}

std::optional<Failure> FailureFiles::failure_elsewhere() {
  if (failure_) return failure_;
  for (const std::string& path : find_failure_files(root_, prefix_)) {
    const std::optional<FailureFile> file = ignored_.contains(path) ? std::nullopt : read_failure_file(path);
    if (!file || file->attempt < attempt_) continue;
    path_ = path;
    return failure_ = read_fault(file->fault);
  }
  return std::nullopt;
}

void FailureFiles::give_up(const Failure& failure) noexcept try {
  linger_until_ = base::Clock::now() + kLinger;
  if (failure_elsewhere()) return;
  FailureFile file = {attempt_, {}};
  write_fault(failure, file.fault);
  path_ = base::concat(root_, "/", prefix_, base::hex(base::random_token()));
  is_own_ = true;
  base::replace_file(path_, {reinterpret_cast<const char*>(&file), sizeof file});
} catch (const std::exception& error) {
  log_line(error.what());
}

}  // namespace anyccl::runtime
