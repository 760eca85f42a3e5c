#include "release/store/locked_artifact.hpp"

#include "release/artifact/checksum.hpp"
#include "release/artifact/name.hpp"
#include "release/files/digest.hpp"
#include "release/store/http.hpp"

namespace anyccl::release::store {
namespace {

using artifact::kChecksumExtension;

// They are in the order in which readers prefer them.
Names archive_names(const std::string& stem) {
  return {stem + artifact::kZstdExtension, stem + artifact::kXzExtension};
}

// Runs a step that undoes a failed change. If that fails too, the first error is the one to report, and the next push
// repairs the rest.
template <class Step>
bool try_to_undo(Step step) try {
  step();
  return true;
} catch (const std::runtime_error&) {
  return false;
}

[[noreturn]] void throw_changed(const std::string& name) {
  throw_error(name, " was changed by somebody else during this push; push it again");
}

}  // namespace

LockedArtifact::LockedArtifact(WritableStore& store, std::string stem)
    : store_(store), stem_(std::move(stem)), lock_(store.lock(stem_)) {
  look();
}

bool LockedArtifact::is_unfinished(const std::vector<StoredFile>& listing, const std::string& stem) {
  const auto is_listed = [&](const std::string& name) { return find_named(listing, name) != nullptr; };
  const auto is_odd = [&](const std::string& archive) {
    return is_listed(archive + kPendingExtension) || is_listed(archive) != is_listed(archive + kChecksumExtension);
  };
  return is_listed(stem + kLockExtension) || std::ranges::any_of(archive_names(stem), is_odd);
}

void LockedArtifact::look() {
  Names extensions;
  for (const std::string& extension : archive_names(""))
    add_new(extensions, {extension, extension + kChecksumExtension, extension + kPendingExtension});
  files_ = store_.find_all(stem_, extensions);
}

std::optional<StoredFile> LockedArtifact::archive() const {
  for (const std::string& name : archive_names(stem_)) {
    if (const StoredFile* file = find_named(files_, name)) return *file;
  }
  return std::nullopt;
}

void LockedArtifact::expect_lock() {
  if (!lock_->is_held())
    throw_error("this push of ", stem_, " was held up for so long that another may have taken over; push it again");
}

bool LockedArtifact::regain_lock() {
  if (lock_->is_held()) return false;
  lock_.reset();  // The new lock would otherwise wait for what is left of the old one.
  lock_ = store_.lock(stem_);
  look();
  return true;
}

Removal LockedArtifact::remove_as_seen(const std::string& name) {
  const StoredFile* seen = find_named(files_, name);
  if (seen == nullptr) return Removal::gone;
  const Removal removal = store_.remove(*seen);
  if (removal == Removal::gone) std::erase_if(files_, [&](const StoredFile& file) { return file.name == name; });
  return removal;
}

std::string LockedArtifact::digest_of(StoredFile archive) {
  archive.checksum = StoredFile::Checksum::optional;
  return sha256_of(store_.open(archive));
}

bool LockedArtifact::add(const std::string& name, Upload& upload, Upload& checksum, bool overwrite) {
  checksum.commit(true);
  try {
    if (upload.commit(overwrite)) return true;
  } catch (const std::runtime_error&) {
    // The server may have taken the archive, although its answer never came.
    try_to_undo([&] {
      look();
      if (!has_file(name) && lock_->is_held()) remove_as_seen(name + kChecksumExtension);
    });
    throw;
  }
  return false;
}

void LockedArtifact::replace(const StoredFile& old, Upload& upload, Upload& checksum, const std::string& sha256) {
  const std::string checksum_name = old.name + kChecksumExtension;
  const std::string pending_name = old.name + kPendingExtension;
  const std::optional<std::string> old_text = store_.read(checksum_name);
  // A damaged archive or checksum must not stop its own replacement, so nothing is verified here.
  Names digests = has_file(pending_name) ? store_.pending_checksums(old.name) : Names();
  if (old_text) add_new(digests, {base::lower_case(base::trim(*old_text).substr(0, sha256.size()))});
  if (digests.empty()) digests = {digest_of(old)};
  add_new(digests, {sha256});
  const std::unique_ptr<Upload> old_checksum = old_text ? store_.prepare_text(checksum_name, *old_text) : nullptr;
  store_.prepare_text(pending_name, base::join(digests, "\n") + "\n")->commit(true);
  try {
    expect_lock();
    if (remove_as_seen(checksum_name) == Removal::replaced) throw_changed(checksum_name);
    upload.commit(true);
  } catch (const std::runtime_error&) {
    const bool was_pending = has_file(pending_name);
    try_to_undo([&] {
      look();
      const StoredFile* now = find_named(files_, old.name);
      if (now == nullptr || now->version != old.version || !lock_->is_held()) return;
      if (old_checksum) old_checksum->commit(true);
      if (!was_pending) remove_as_seen(pending_name);
    });
    throw;
  }
  try {
    checksum.commit(true);
  } catch (const std::runtime_error&) {
    // The old archive is gone, so the only way left is forward.
    if (!try_to_undo([&] { checksum.commit(true); })) throw;
  }
  store_.remove({pending_name});
  std::erase_if(files_, [&](const StoredFile& file) { return file.name == pending_name; });
}

void LockedArtifact::remove_archive(const std::string& name) {
  expect_lock();
  const Removal removal = remove_as_seen(name);
  if (removal == Removal::denied) throw_error("cannot remove ", store_.location(), name, ": access is denied");
  if (removal == Removal::replaced) throw_changed(name);
}

void LockedArtifact::supersede(const std::string& other, const std::string& name) try {
  remove_archive(other);
} catch (const UnreachableError&) {
  // The server may yet carry out the request, so the new archive must stay.
  throw;
} catch (const std::runtime_error&) {
  try_to_undo([&] {
    look();
    if (!has_file(other)) return;
    remove_archive(name);
    remove_as_seen(name + kChecksumExtension);
  });
  throw;
}

std::optional<std::string> LockedArtifact::restore_checksum(const std::string& name) {
  if (!regain_lock()) look();
  std::optional<std::string> actual;
  if (has_file(name)) {
    actual = sha256_of(store_.open({.name = name, .checksum = StoredFile::Checksum::none}));
    store_.prepare_text(name + kChecksumExtension, *actual + "\n")->commit(true);
  }
  remove_leftovers();
  look();
  return actual;
}

bool LockedArtifact::put(const std::string& name, Upload& upload, const std::string& sha256, bool overwrite) {
  const std::unique_ptr<Upload> checksum = store_.prepare_text(name + kChecksumExtension, sha256 + "\n");
  expect_lock();
  bool is_ours = true;
  try {
    if (const StoredFile* old = find_named(files_, name)) {
      replace(StoredFile(*old), upload, *checksum, sha256);
    } else {
      is_ours = add(name, upload, *checksum, overwrite);
      files_.push_back({name});
    }
  } catch (const std::runtime_error&) {
    try_to_undo([&] {
      if (!lock_->is_held()) restore_checksum(name);
    });
    throw;
  }
  if (is_ours && lock_->is_held()) return true;
  const std::optional<std::string> actual = restore_checksum(name);
  if (!actual || (actual != sha256 && overwrite)) throw_changed(name);
  return actual == sha256;
}

bool LockedArtifact::publish(const std::string& name, Upload& upload, const std::string& sha256, bool overwrite) {
  if (!put(name, upload, sha256, overwrite)) return false;
  const Names names = archive_names(stem_);
  const std::string& other = names[0] == name ? names[1] : names[0];
  // Without `overwrite` the other archive is that of a push which took the lock over, and which thus came first.
  const bool gives_way = !overwrite && has_file(other);
  const auto mend_late_removals = [&] {
    if (!regain_lock()) return;
    if (!archive()) {
      put(name, upload, sha256, overwrite);
      look();
    }
    repair();
  };
  try {
    if (has_file(other)) gives_way ? remove_archive(name) : supersede(other, name);
    remove_leftovers();
  } catch (const std::runtime_error&) {
    try_to_undo(mend_late_removals);
    throw;
  }
  mend_late_removals();
  return !gives_way;
}

void LockedArtifact::remove_leftovers() {
  for (const std::string& name : archive_names(stem_)) {
    if (!has_file(name)) remove_as_seen(name + kChecksumExtension);
    remove_as_seen(name + kPendingExtension);
  }
}

void LockedArtifact::repair() {
  do {
    for (const std::string& name : archive_names(stem_)) {
      if (!has_file(name) || (has_file(name + kChecksumExtension) && !has_file(name + kPendingExtension))) continue;
      const std::string digest = digest_of(*find_named(files_, name));
      expect_lock();
      store_.prepare_text(name + kChecksumExtension, digest + "\n")->commit(true);
      if (!lock_->is_held()) restore_checksum(name);
    }
    expect_lock();
    remove_leftovers();
  } while (regain_lock());
}

}  // namespace anyccl::release::store
