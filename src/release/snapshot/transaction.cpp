#include "release/snapshot/transaction.hpp"

#include <cstdio>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "release/files/file_lock.hpp"
#include "release/files/folders.hpp"
#include "release/snapshot/checkout.hpp"

namespace anyccl::release::snapshot {
namespace {

const std::string kWorkFolder = ".anyccl-work";
const std::string kJournalHeading = "anyccl snapshot journal 1";

// Returns a hash that changes when anything in the folder does.
std::string state_of(const std::vector<TreeEntry>& entries) {
  Digest digest;
  for (const TreeEntry& entry : entries)
    digest.add(entry.path + '\0' + bytes_of(entry.mode) + bytes_of(entry.size) + bytes_of(entry.modified));
  return digest.hex();
}

// A missing folder has the same state as an empty one.
std::string state_of(const fs::path& folder) {
  return state_of(fs::exists(folder) ? list_tree(folder) : std::vector<TreeEntry>());
}

std::string flat_name(const std::string& path) { return base::replace_all(path, "/", "+"); }

void move_path(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) base::throw_errno("cannot move ", from.string(), " to ", to.string());
}

}  // namespace

Transaction::Transaction(const Layout& layout, Kind kind, Reporter& reporter)
    : layout_(layout), kind_(kind), reporter_(reporter), work_(layout.root / kWorkFolder) {
  if (base::environment(kGateRootVariable) == layout.root.native()) {
    if (kind == Kind::writing) throw_error("a gate cannot change the snapshots that it guards");
  } else if (kind == Kind::writing || fs::exists(layout.root)) {
    take_lock(kind == Kind::writing ? LOCK_EX : LOCK_SH);
    if (kind == Kind::dry_run && fs::exists(work_ / "journal"))
      throw_error("a change to ", layout.shown(), " was interrupted; `anyccl snapshot status` finishes it");
    if (kind != Kind::dry_run && fs::exists(work_)) recover();
  }
  if (kind == Kind::dry_run) work_ = fs::temp_directory_path() / (kWorkFolder + "-" + base::hex(base::random_token()));
}

Transaction::~Transaction() {
  std::error_code ignored;
  if (made_work_ && !fs::exists(work_ / "journal", ignored)) fs::remove_all(work_, ignored);
  if (made_root_) rmdir(layout_.root.c_str());
}

// Locks the root folder itself, so that there is no lock file that somebody might commit.
void Transaction::take_lock(int how) {
  do {
    if (kind_ == Kind::writing && !fs::exists(layout_.root)) {
      make_folder(layout_.root);
      made_root_ = true;
    }
    lock_.reset(open(layout_.root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!lock_ && errno == ENOENT && kind_ == Kind::writing) continue;
    if (!lock_) base::throw_errno("cannot open ", layout_.shown());
    if (flock(lock_.get(), how | LOCK_NB) == 0) continue;
    if (errno == EWOULDBLOCK) reporter_.note("Waiting for another anyccl command that is using " + layout_.shown());
    if (TEMP_FAILURE_RETRY(flock(lock_.get(), how)) != 0) base::throw_errno("cannot lock ", layout_.shown());
  } while (!is_at(lock_.get(), layout_.root));
}

void Transaction::recover() {
  if (kind_ == Kind::reading) take_lock(LOCK_EX);
  if (fs::exists(work_ / "journal")) {
    const Names lines = base::split(OpenFile(work_ / "journal").content(), '\n');
    std::vector<Step> steps;
    for (size_t i = 1; i < lines.size(); ++i) {
      Names words = base::split(lines[i], ' ');
      words.resize(3);
      if (is_plain_path(words[0])) steps.push_back({words[0], words[1], words[2]});
    }
    if (steps.empty() || lines[0] != kJournalHeading)
      throw_error(layout_.shown(kWorkFolder), " has an interrupted change that this anyccl cannot finish");
    reporter_.note("Finishing a change to " + layout_.shown() + " that was interrupted");
    apply_steps(steps);
  }
  remove_tree(work_);
}

void Transaction::make_work_folder() {
  if (std::exchange(made_work_, true)) return;
  make_folder(work_);
  write_content(work_ / ".gitignore", FileMode::file, "*\n");
}

fs::path Transaction::candidate_folder(const std::string& stage) {
  make_work_folder();
  return work_ / stage;
}

void Transaction::replace_stage(const std::string& stage, const std::optional<SnapshotStage>& old) {
  replaces_patches_ |= old && (!old->record.knows_patches || !old->patches().empty());
  // With no old stage nothing is exchanged, so recovery does not need the new stage's state to tell the two apart.
  steps_.push_back(
      {stage, state_of(old ? old->entries : std::vector<TreeEntry>()), old ? state_of(work_ / stage) : "-"});
}

void Transaction::replace_file(const std::string& path, std::string_view content) {
  make_work_folder();
  write_content(work_ / flat_name(path), FileMode::file, content);
  steps_.push_back({path, "", ""});
}

void Transaction::commit() {
  if (kind_ != Kind::writing || steps_.empty()) return;
  std::string journal = kJournalHeading;
  for (const Step& step : steps_) {
    if (!step.old_state.empty() && state_of(layout_.root / step.path) != step.old_state)
      throw_error(layout_.shown(step.path),
                  " was changed while this command ran, so nothing was replaced; run it again");
    journal += base::concat("\n", step.path, " ", step.old_state, " ", step.new_state);
  }
  // Hand patches may exist nowhere else, so their new copies must survive a power cut. Everything else can be frozen
  // again, and is not worth the flush.
  if (replaces_patches_) flush_file_system(work_);
  base::replace_file(work_ / "journal", journal);
  if (replaces_patches_) flush_file_system(work_);
  steps_are_fresh_ = true;
  apply_steps(steps_);
}

// Puts the new stage in place, and leaves the old one in the work folder, under its own name or as NAME.old. Calling
// this twice for one step does no harm.
void Transaction::exchange(const Step& step) {
  const fs::path place = layout_.root / step.path;
  const fs::path waiting = work_ / step.path;
  const fs::path aside = work_ / (step.path + ".old");
  const bool is_waiting =
      steps_are_fresh_ || (fs::exists(waiting) && (step.new_state == "-" || state_of(waiting) == step.new_state));
  if (!is_waiting) return;
  if (step.new_state != "-" && renameat2(AT_FDCWD, waiting.c_str(), AT_FDCWD, place.c_str(), RENAME_EXCHANGE) == 0)
    return;
  // Some file systems, such as NFS, cannot exchange two folders atomically.
  if (fs::exists(place)) move_path(place, aside);
  move_path(waiting, place);
}

void Transaction::apply_steps(const std::vector<Step>& steps) {
  for (const Step& step : steps) {
    if (!step.old_state.empty()) {
      exchange(step);
    } else if (fs::exists(work_ / flat_name(step.path))) {
      move_path(work_ / flat_name(step.path), layout_.root / step.path);
    }
  }
  for (const Step& step : steps) {
    for (const fs::path& old : {work_ / step.path, work_ / (step.path + ".old")}) {
      if (step.old_state.empty() || !fs::exists(old) || state_of(old) == step.old_state) continue;
      const std::string kept = step.path + ".edited-" + base::hex(base::random_token()).substr(8);
      move_path(old, layout_.root / kept);
      reporter_.warn(step.path + " was edited while it was being replaced; the old one is now " + layout_.shown(kept));
    }
  }
  add_ignored_files(steps);
  fs::remove(work_ / "journal");
}

void Transaction::add_ignored_files(const std::vector<Step>& steps) {
  for (const std::string& stage : kStages) {
    if (std::ranges::none_of(steps, [&](const Step& step) { return below(stage, step.path).has_value(); })) continue;
    try {
      if (const size_t count = intend_to_add_ignored_files(layout_, stage))
        reporter_.note(
            base::concat(stage, " has files that git ignores (", count, "); they are now marked to be added"));
    } catch (const ReleaseError& error) {
      reporter_.warn(base::concat("commit ", layout_.shown(stage),
                                  " with `git add --force`, in case git ignores some of its files: ", error.what()));
    }
  }
}

}  // namespace anyccl::release::snapshot
