#include "cli/release_tools.hpp"

namespace anyccl::cli {

std::vector<Command> release_commands() {
  const auto absent = [](const char* name, const std::string& summary, const char* example) {
    const auto run = [](const Invocation&) -> int {
      throw std::runtime_error(
          "this anyccl was built without the release tools. Install their libraries (apt-get "
          "install " ANYCCL_RELEASE_PACKAGES "), and build or install it again");
    };
    return Command{name, summary + " (not in this build)", example, {}, run, false, true};
  };
  return {absent("stage", "Staged builds", "anyccl stage matrix"),
          absent("artifact", "A build's artifacts", "anyccl artifact unpack rccl_lib_generic.tar.zst -o out"),
          absent("fatbin", "GPU code inside binaries", "anyccl fatbin list libnccl.so.2"),
          absent("bisect", "Find a culprit from CI's builds", "anyccl bisect run --good v1 -- ./test.sh"),
          absent("snapshot", "Frozen sources", "anyccl snapshot status --snapshots-root lib/snapshots")};
}

std::optional<std::vector<std::string>> architectures_instead_of(const std::string& /*library*/,
                                                                 const std::string& /*architecture*/) {
  return std::nullopt;
}

}  // namespace anyccl::cli
