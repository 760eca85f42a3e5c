// Reads and writes a stage's metadata.txt, including the form that RCCLX's create_snapshot.py writes.
#pragma once

#include <ctime>
#include <string>
#include <vector>

namespace anyccl::release::snapshot {

inline const std::string kUnknown = "unknown";

struct Metadata {
  static Metadata parse(const std::string& text);
  // Returns the metadata of a snapshot that this user creates now.
  static Metadata of_commit(const std::string& commit, const std::string& date, const std::string& description);
  std::string text() const;
  bool operator==(const Metadata&) const = default;

  std::string commit = kUnknown;
  std::string commit_date = kUnknown;
  std::string commit_description = kUnknown;
  std::string snapshot_created = kUnknown;
  std::string created_by = kUnknown;
  std::string rotated_from;
  std::vector<std::string> other_lines;
};

}  // namespace anyccl::release::snapshot
