#pragma once

#include "release/bisect/settings/settings.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::cli {

// Prints what a search would fetch, and returns the exit code. It downloads no build.
int print_plan(const release::bisect::BisectSettings& settings, bool json, release::Reporter& reporter);

}  // namespace anyccl::cli
