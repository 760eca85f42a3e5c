// Applies TheRock's artifact descriptors, which say which of the files that subprojects install go into which
// component.
#pragma once

#include "release/artifact/fileset.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::artifact {

struct DescriptorRequest {
  std::string descriptor;
  std::string root;  // The build folder, which the descriptor's prefixes lie in.
  std::string name;
  std::string family;
  Names components;  // By default, those that the descriptor names.
  std::string platform = "linux";
  // As in TheRock's own tool, prefixes that do not exist are listed in the manifests too, and all of them may be
  // absent.
  bool lists_absent_prefixes = false;
};

std::vector<Fileset> apply_descriptor(const DescriptorRequest& request, Reporter& reporter);

}  // namespace anyccl::release::artifact
