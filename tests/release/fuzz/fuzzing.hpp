// A fuzzer defines `exercise`. With libFuzzer it searches; else entry.cpp gives it the files that are named.
#pragma once

#include "release/support/bytes.hpp"

namespace anyccl::test {

// A ReleaseError is the right answer to bad input. Any other exception, or a crash, is a finding.
void exercise(release::Bytes input);

template <class Expected = release::ReleaseError, class Action>
void ignoring_errors(Action action) {
  try {
    action();
  } catch (const Expected&) {  // NOLINT(bugprone-empty-catch): the expected end.
  }
}

}  // namespace anyccl::test
