// A fuzzer defines `exercise`. With libFuzzer it searches; else entry.cpp gives it the files that are named.
#pragma once

#include "release/support/bytes.hpp"

namespace anyccl::test {

// Anything but a refusal is a finding.
void exercise(release::Bytes input);

template <class Expected = release::Refusal, class Action>
void unless_refused(Action action) {
  try {
    action();
  } catch (const Expected&) {  // NOLINT(bugprone-empty-catch): the expected end.
  }
}

}  // namespace anyccl::test
