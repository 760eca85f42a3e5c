#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "anyccl/anyccl.h"
#include "base/text.hpp"

namespace anyccl::runtime {

// What the runtime throws. The C API turns it into a status and the thread's last error.
class Failure : public std::runtime_error {
 public:
  Failure(anyccl_status status, const std::string& message, std::vector<int> ranks = {})
      : std::runtime_error(message), status_(status), ranks_(std::move(ranks)) {}

  anyccl_status status() const { return status_; }
  // The ranks that are to blame, if any.
  const std::vector<int>& ranks() const { return ranks_; }

 private:
  anyccl_status status_;
  std::vector<int> ranks_;
};

template <class... Parts>
[[noreturn, gnu::cold]] void fail(anyccl_status status, const Parts&... message) {
  throw Failure(status, base::concat(message...));
}

// Turns the exception that is being handled into a Failure, whatever its type.
Failure current_failure();

using base::name_ranks;

}  // namespace anyccl::runtime
