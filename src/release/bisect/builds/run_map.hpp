// Which runs of CI a commit has, as far as GitHub has been asked.
#pragma once

#include <filesystem>

#include "release/store/github.hpp"

namespace anyccl::release::bisect {

struct KnownRuns {
  std::vector<store::Run> runs;
  bool is_whole = false;  // A list in bulk leaves out pull requests, and runs of other days.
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

// It starts with what other processes have learned, but for what may have changed since. A damaged file is empty.
class DiskRunMap : public MemoryRunMap {
 public:
  explicit DiskRunMap(std::filesystem::path file);
  void put(const Entries& entries) override;

 private:
  Entries load() const;

  std::filesystem::path file_;
};

}  // namespace anyccl::release::bisect
