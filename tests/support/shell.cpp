#include "support/shell.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <filesystem>

#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "support/platform.hpp"

namespace anyccl::test {

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "anyccl-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) base::throw_errno("cannot create ", path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void PrintTo(const Outcome& outcome, std::ostream* stream) {
  *stream << "status " << outcome.status << "\n" << outcome.out << outcome.errors;
}

Outcome shell(const std::string& script) {
  const TemporaryFolder work;
  const TemporaryFolder streams;
  const base::Descriptor out(creat((streams / "out").c_str(), 0600));
  const base::Descriptor errors(creat((streams / "errors").c_str(), 0600));
  const base::Descriptor nothing(open("/dev/null", O_RDONLY));
  const base::Command command{
      .arguments = {"timeout", "-k", "5", "300", "bash", "-c", "cd \"$WORK\" || exit; " + script},
      .environment = {{"PATH", build_path("bin:") + base::environment("PATH").value_or("")},
                      {"ANYCCL_AUTOTUNE", "0"},
                      {"FAKES", build_path("lib/fakes")},
                      {"WORK", work.path()}},
      .input = nothing.get(),
      .output = out.get(),
      .errors = errors.get(),
      .prepare = nullptr,
  };
  int status = 0;
  waitpid(base::spawn(command), &status, 0);
  return {base::shell_status(status), base::read_file(streams / "out").value_or(""),
          base::read_file(streams / "errors").value_or("")};
}

}  // namespace anyccl::test
