#include "release/snapshot/metadata.hpp"

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace anyccl::release::snapshot {
namespace {

constexpr std::array<std::pair<std::string_view, std::string Metadata::*>, 6> kMetadataKeys = {
    {{"commit", &Metadata::commit},
     {"commit_date", &Metadata::commit_date},
     {"commit_description", &Metadata::commit_description},
     {"snapshot_created", &Metadata::snapshot_created},
     {"created_by", &Metadata::created_by},
     {"rotated_from", &Metadata::rotated_from}}};

std::string local_time_text() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 40> text{};
  localtime_r(&now, &parts);
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S %z", &parts)};
}

std::string user_name() {
  const passwd* const user = getpwuid(getuid());
  return base::environment("USER").value_or(user != nullptr ? user->pw_name : kUnknown);
}

std::string on_one_line(const std::string& text) {
  const std::string line(base::trim(base::printable(text)));
  return line.empty() ? kUnknown : line;
}

}  // namespace

Metadata Metadata::parse(const std::string& text) {
  Metadata metadata;
  for (const std::string& whole : base::split(text, '\n')) {
    const std::string_view line = base::trim(whole);
    if (line.empty()) continue;
    const size_t colon = std::min(line.find(':'), line.size());
    const std::string_view key = base::trim(line.substr(0, colon));
    const std::string_view value = base::trim(line.substr(std::min(colon + 1, line.size())));
    bool is_ours = false;
    for (const auto& [name, member] : kMetadataKeys) {
      // Later versions of create_snapshot.py put "source_" in front of the keys.
      if (!value.empty() && (key == name || key == "source_" + std::string(name))) metadata.*member = value;
      is_ours = is_ours || key == name;
    }
    if (!is_ours) metadata.other_lines.emplace_back(line);
  }
  return metadata;
}

Metadata Metadata::of_commit(const std::string& commit, const std::string& date, const std::string& description) {
  return {on_one_line(commit),
          on_one_line(date),
          on_one_line(description),
          local_time_text(),
          on_one_line(user_name()),
          "",
          {}};
}

std::string Metadata::text() const {
  std::string text;
  for (const auto& [name, member] : kMetadataKeys) {
    if (!(this->*member).empty()) text += base::concat(name, ": ", this->*member, "\n");
  }
  for (const std::string& line : other_lines) text += line + "\n";
  return text;
}

}  // namespace anyccl::release::snapshot
