#include "release/store/aws_credentials.hpp"

#include <mutex>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "release/process/capture.hpp"
#include "release/store/github_api.hpp"
#include "release/support/dates.hpp"

namespace anyccl::release::store {
namespace {

std::optional<std::string> named_profile() {
  const std::optional<std::string> profile = base::environment("AWS_PROFILE");
  return profile ? profile : base::environment("AWS_DEFAULT_PROFILE");
}

// Returns nothing if the program is not installed.
std::optional<Captured> aws_configure(const Names& arguments) {
  base::Command command;
  command.arguments = {"aws", "configure"};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  try {
    return capture(command);
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

std::string profile_setting(const char* name) {
  const std::optional<Captured> answer = aws_configure({"get", name});
  return answer && answer->wait_status == 0 ? std::string(base::trim(answer->output)) : "";
}

// Returns nothing if the program finds no key, and throws if it fails for another reason.
std::optional<AwsCredentials> ask_aws_program() {
  const std::optional<Captured> answer = aws_configure({"export-credentials", "--format", "process"});
  if (!answer || answer->errors.find("no credentials found") != std::string::npos) return std::nullopt;
  // Before version 2.9 the program lacks that command, and can only show a key that is written in a profile.
  if (base::lower_case(answer->errors).find("invalid choice") != std::string::npos) {
    const std::string id = profile_setting("aws_access_key_id");
    if (id.empty()) return std::nullopt;
    return AwsCredentials{id, profile_setting("aws_secret_access_key"), profile_setting("aws_session_token")};
  }
  if (answer->wait_status != 0)
    throw_error("aws configure export-credentials ", base::describe_end(answer->wait_status), ": ",
                base::trim(answer->errors));
  const nlohmann::json printed = nlohmann::json::parse(answer->output, nullptr, false);
  AwsCredentials found{text_of(printed, "AccessKeyId"), text_of(printed, "SecretAccessKey"),
                       text_of(printed, "SessionToken"), parse_date(text_of(printed, "Expiration"))};
  // The output is not quoted, since it may hold a secret.
  if (found.id.empty() || found.secret.empty()) throw_error("aws configure export-credentials printed no key");
  return found;
}

}  // namespace

bool has_named_aws_credentials() {
  const bool has_key = base::environment("AWS_ACCESS_KEY_ID").has_value();
  if (has_key != base::environment("AWS_SECRET_ACCESS_KEY").has_value())
    throw_error("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  return has_key || named_profile();
}

std::optional<AwsCredentials> find_aws_credentials(Reporter& reporter) {
  if (const std::optional<std::string> id = base::environment("AWS_ACCESS_KEY_ID")) {
    return AwsCredentials{*id, base::environment("AWS_SECRET_ACCESS_KEY").value_or(""),
                          base::environment("AWS_SESSION_TOKEN").value_or("")};
  }
  constexpr std::time_t kMargin = 60;
  static std::mutex mutex;
  static bool has_asked = false;
  static std::optional<AwsCredentials> found;
  const std::scoped_lock lock(mutex);
  const bool is_expiring = found && found->expires && *found->expires - kMargin < std::time(nullptr);
  if (has_asked && !is_expiring) return found;
  const std::optional<std::string> profile = named_profile();
  try {
    found = ask_aws_program();
  } catch (const ReleaseError& error) {
    if (profile) throw;
    found.reset();
    reporter.warn(error.what());
  }
  if (profile && !found)
    reporter.warn("there is no key for the profile " + *profile +
                  "; that takes the aws program, and a role takes its version 2.9");
  has_asked = true;
  return found;
}

std::optional<std::string> find_aws_endpoint() {
  for (const char* name : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}) {
    if (std::optional<std::string> endpoint = base::environment(name)) return endpoint;
  }
  static const std::string of_profile = named_profile() ? profile_setting("endpoint_url") : "";
  return of_profile.starts_with("http") ? std::optional(of_profile) : std::nullopt;
}

}  // namespace anyccl::release::store
