#pragma once

#include <nlohmann/json_fwd.hpp>

#include "release/bisect/record.hpp"

namespace anyccl::release::bisect {

// The folder of a search. It holds the logs, and a file with one line of JSON for each event, from which the state of
// the search is replayed. docs/bisect.md describes the format. Each event is on the disk before its call returns.
class Journal {
 public:
  // Throws if another process has the journal open. With `is_fresh` it starts empty, whatever was there.
  explicit Journal(std::filesystem::path folder, bool is_fresh = false);
  // Reads the last search in the folder. This takes no lock, so it works while that search runs.
  static SearchRecord read(const std::filesystem::path& folder);
  static bool exists(const std::filesystem::path& folder);
  static std::filesystem::path script_in(const std::filesystem::path& folder) { return folder / "bisect-env.sh"; }

  const std::filesystem::path& folder() const { return folder_; }
  const SearchRecord& record() const { return record_; }
  std::filesystem::path logs() const;
  std::filesystem::path script() const { return script_in(folder_); }
  int lock() const { return file_.get(); }

  void begin(const std::string& identity, const BisectSettings& settings, const Range& range, bool is_fresh);
  // Resumes the search, which then looks again for builds that were missing. Builds that failed are not tried again,
  // unless the search had finished or had no run.
  void resume(const SearchLimits& limits);
  // Records that one of the search's programs is written by the test or the build itself.
  void add_output(const std::string& path);
  void descend(const Range& range);
  // These record events of the last level.
  void add_run(const TestRun& run);
  void add_gap(size_t position, const Gap& gap);
  void add_build(size_t position, const UsedBuild& build);
  void offer(size_t position);
  void answer(const Answer& answer);
  void finish();
  // Removes everything that searches have written to the folder.
  void erase();

 private:
  void append(nlohmann::json event);
  void remove_logs() const;

  std::filesystem::path folder_;
  base::Descriptor file_;
  SearchRecord record_;
  size_t searches_ = 0;
};

}  // namespace anyccl::release::bisect
