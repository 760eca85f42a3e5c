// One command at a time in a snapshots root, and changes to it that happen whole or not at all.
//
// New stages are made in a work folder. A journal there then names them, and from that moment the change counts as
// made: each is exchanged with the old one, by this command or the next. Without a journal the folder is rubbish.
#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "release/support/reporter.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// Set for a gate's commands, which must not wait for the lock.
inline constexpr const char* kGateRootVariable = "ANYCCL_SNAPSHOT_LOCKED_ROOT";

class Transaction {
 public:
  enum class Kind : uint8_t { reading, rehearsal, writing };

  // Waits for other commands, and finishes or undoes what one has left. A rehearsal writes nothing in the root.
  Transaction(const Site& site, Kind kind, Reporter& reporter);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  int lock() const { return lock_.get(); }
  // Where a stage is to be made.
  fs::path place_for(const std::string& stage);
  // `old` is the stage as it was read.
  void replace_stage(const std::string& stage, const std::optional<Stage>& old);
  // `path` is below the root.
  void replace_file(const std::string& path, std::string_view content);
  // Refuses, and changes nothing, if an old stage is no longer as it was read.
  void commit();

 private:
  struct Step {
    std::string path;
    std::string old_state;  // Both are empty for a file.
    std::string new_state;
  };

  void take_lock(int how);
  void make_work_folder();
  void recover();
  void carry_out(const std::vector<Step>& steps);
  void exchange(const Step& step);
  void tell_git(const std::vector<Step>& steps);

  const Site& site_;
  Kind kind_;
  Reporter& reporter_;
  fs::path work_;
  base::Descriptor lock_;
  bool made_root_ = false;
  bool made_work_ = false;
  bool replaces_patches_ = false;
  bool steps_are_fresh_ = false;  // Not read from a journal, so none has been taken.
  std::vector<Step> steps_;
};

}  // namespace anyccl::release::snapshot
