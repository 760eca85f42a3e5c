#pragma once

#include <string>

namespace anyccl::test {

// A folder that is removed at the end of the test.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

struct Outcome {
  int status;
  std::string out;
  std::string errors;
};

void PrintTo(const Outcome& outcome, std::ostream* stream);  // NOLINT(readability-identifier-naming)

// Runs a bash script in an empty folder, with the built `anyccl` on PATH and the fakes' folder in FAKES.
Outcome shell(const std::string& script);

}  // namespace anyccl::test
