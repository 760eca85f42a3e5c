#include "release/process/capture.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace anyccl::release {

OpenFile file_in_memory(std::string_view content) {
  base::Descriptor file(memfd_create("anyccl", MFD_CLOEXEC));
  if (!file || !base::write_all(file.get(), content)) base::throw_errno("cannot make a file in memory");
  lseek(file.get(), 0, SEEK_SET);
  return {"a program's output", std::move(file)};
}

Captured capture(base::Command command, std::string_view input) {
  const OpenFile given = file_in_memory(input);
  const OpenFile output = file_in_memory();
  const OpenFile errors = file_in_memory();
  command.input = given.descriptor();
  if (command.output < 0) command.output = output.descriptor();
  command.errors = errors.descriptor();
  const int status = base::wait_for(base::spawn(command));
  return {status, output.content(), errors.content()};
}

}  // namespace anyccl::release
