#include "cli/release_tools.hpp"

namespace anyccl::cli {

std::vector<Command> release_commands() {
  return {{.name = "fatbin",
           .summary = "GPU code inside binaries (not in this build)",
           .example = "anyccl fatbin list libnccl.so.2",
           .flags = {},
           .run = [](const Invocation&) -> int {
             throw std::runtime_error(
                 "this anyccl was built without the release tools. Install their libraries (apt-get "
                 "install " ANYCCL_RELEASE_PACKAGES "), and build or install it again");
           },
           .ignores_arguments = true}};
}

std::optional<std::vector<std::string>> architectures_instead_of(const std::string& /*library*/,
                                                                 const std::string& /*architecture*/) {
  return std::nullopt;
}

}  // namespace anyccl::cli
