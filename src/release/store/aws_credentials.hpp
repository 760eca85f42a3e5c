// Finds the key with which requests to S3 are signed.
#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "release/support/reporter.hpp"

namespace anyccl::release::store {

struct AwsCredentials {
  std::string id;
  std::string secret;
  std::string token = {};
  std::optional<std::time_t> expires = {};
};

// Returns whether the user has named a key or a profile. Throws if only half of a key is set.
bool has_named_aws_credentials();

// Returns the key in AWS's variables, or else the one that the `aws` program finds in a profile or gets for a role. The
// program is run once, and again when its key is about to expire. Throws if it fails for a profile that was named.
std::optional<AwsCredentials> find_aws_credentials(Reporter& reporter);

// Returns the address of a server other than Amazon's, if AWS's variables or the profile that they name have one.
std::optional<std::string> find_aws_endpoint();

}  // namespace anyccl::release::store
