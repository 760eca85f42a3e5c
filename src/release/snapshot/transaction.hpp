// Lets only one command at a time change a snapshots root, and makes each change happen completely or not at all.
//
// A writer holds an exclusive lock on the root, and readers hold a shared one. A change has three steps:
// 1. The new stages and files are made in a work folder inside the root. After a crash here, the next command just
//    deletes that folder.
// 2. A journal is renamed into the work folder. It lists the steps, with a hash of the state of each old and new stage.
//    This is the commit point.
// 3. Each new stage is exchanged with the old one, and the journal is removed. After a crash here, the next command
//    repeats this step, and the hashes tell it which exchanges have happened.
//
// If an old stage turns out to have been edited during the change, it is kept under another name.
#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "release/snapshot/stage.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::snapshot {

// This is set for a gate's commands. They must not wait for the lock, which their parent holds.
inline constexpr const char* kGateRootVariable = "ANYCCL_SNAPSHOT_LOCKED_ROOT";

class Transaction {
 public:
  enum class Kind : uint8_t { reading, dry_run, writing };

  // Waits for other commands, and then finishes or undoes any change that was interrupted. A dry run writes nothing in
  // the root.
  Transaction(const Layout& layout, Kind kind, Reporter& reporter);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  int lock() const { return lock_.get(); }
  // Returns the folder in which a new stage is to be made.
  fs::path candidate_folder(const std::string& stage);
  // Adds a step that replaces the stage with the one in its candidate folder. `old` is the stage as it was read.
  void replace_stage(const std::string& stage, const std::optional<SnapshotStage>& old);
  // Adds a step that replaces a file. `path` is relative to the root.
  void replace_file(const std::string& path, std::string_view content);
  // Carries out the steps. It throws, and changes nothing, if an old stage is no longer as it was read.
  void commit();

 private:
  struct Step {
    std::string path;
    std::string old_state;  // Both states are empty in a step for a file.
    std::string new_state;
  };

  void take_lock(int how);
  void make_work_folder();
  void recover();
  void apply_steps(const std::vector<Step>& steps);
  void exchange(const Step& step);
  void add_ignored_files(const std::vector<Step>& steps);

  const Layout& layout_;
  Kind kind_;
  Reporter& reporter_;
  fs::path work_;
  base::Descriptor lock_;
  bool made_root_ = false;
  bool made_work_ = false;
  bool replaces_patches_ = false;
  bool steps_are_fresh_ = false;  // The steps were not read from a journal, so none of them has been done yet.
  std::vector<Step> steps_;
};

}  // namespace anyccl::release::snapshot
