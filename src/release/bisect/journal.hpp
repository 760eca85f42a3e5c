#pragma once

#include <nlohmann/json_fwd.hpp>

#include "release/bisect/record.hpp"

namespace anyccl::release::bisect {

// A search's folder: its logs, and a file with a line of JSON for each event. docs/bisect.md has the format. An event
// is on the disk before its call returns.
class Journal {
 public:
  // Refuses if another process has it open. A fresh one starts empty, whatever was there.
  explicit Journal(std::filesystem::path folder, bool is_fresh = false);
  // The last search in it, even while that runs.
  static Record read(const std::filesystem::path& folder);
  static bool exists(const std::filesystem::path& folder);
  static std::filesystem::path script_in(const std::filesystem::path& folder) { return folder / "bisect-env.sh"; }

  const std::filesystem::path& folder() const { return folder_; }
  const Record& record() const { return record_; }
  std::filesystem::path logs() const;
  std::filesystem::path script() const { return script_in(folder_); }
  int lock() const { return file_.get(); }

  void begin(const std::string& identity, const Settings& settings, const Range& range, bool is_fresh);
  // Builds that were missing are looked for again. Those that failed stay so, unless the search had finished.
  void resume(const Effort& effort);
  // One of the record's programs is written by the commands themselves.
  void add_output(const std::string& path);
  void descend(const Range& range);
  // These are about the last level.
  void add_run(const TestRun& run);
  void add_gap(size_t position, const Gap& gap);
  void add_build(size_t position, const UsedBuild& build);
  void offer(size_t position);
  void answer(const Answer& answer);
  void finish();
  // Removes all that a search has written there.
  void erase();

 private:
  void append(nlohmann::json event);
  void remove_logs() const;

  std::filesystem::path folder_;
  base::Descriptor file_;
  Record record_;
  size_t searches_ = 0;
};

}  // namespace anyccl::release::bisect
