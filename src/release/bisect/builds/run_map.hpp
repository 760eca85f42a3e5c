// Remembers which CI runs each commit has, as far as GitHub has been asked.
#pragma once

#include <filesystem>

#include "release/store/github.hpp"

namespace anyccl::release::bisect {

struct KnownRuns {
  std::vector<store::WorkflowRun> runs;
  bool is_whole = false;  // False for runs from a listing by date, which leaves out pull requests and other days.
  std::time_t asked = 0;
};

class RunMap {
 public:
  using Entries = std::map<std::string, KnownRuns>;

  virtual ~RunMap() = default;
  virtual std::optional<KnownRuns> find(const std::string& commit) const = 0;
  virtual void put(const Entries& entries) = 0;
};

class MemoryRunMap : public RunMap {
 public:
  std::optional<KnownRuns> find(const std::string& commit) const override;
  void put(const Entries& entries) override;

 protected:
  Entries entries_;
};

// A map that is kept in a file, so it starts with what other processes have learned, except for stale entries. A
// damaged file counts as empty.
class DiskRunMap : public MemoryRunMap {
 public:
  explicit DiskRunMap(std::filesystem::path file);
  void put(const Entries& entries) override;

 private:
  Entries load() const;

  std::filesystem::path file_;
};

}  // namespace anyccl::release::bisect
