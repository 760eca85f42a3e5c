#include "runtime/core/log.hpp"

#include <fcntl.h>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/kept_descriptor.hpp"
#include "base/text.hpp"

namespace anyccl::runtime {

void log_line(const std::string& message) noexcept try {
  const std::string target = base::environment("ANYCCL_LOG").value_or("0");
  if (target == "0") return;
  base::Descriptor file;
  if (target.find('/') != std::string::npos) {
    file = base::above_standard_streams(open(target.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  }
  base::write_all(file ? file.get() : STDERR_FILENO,
                  base::concat("anyccl[", getpid(), "]: ", base::printable(message), "\n"));
} catch (const std::exception&) {
  return;  // Memory has run out, and a log line is not worth a failed call.
}

}  // namespace anyccl::runtime
