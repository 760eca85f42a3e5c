#pragma once

#include "release/store/store.hpp"

namespace anyccl::release::store {

// The files of one artifact in a store, which nobody else changes while this object exists.
//
// An archive and its checksum are two files, and no store can change two at once. So they are changed in an order in
// which a push may be killed at any point:
//
// - A new archive's checksum is written first, so the archive is never seen without it.
// - To replace an archive, both digests are written to a third file, with kPendingExtension. Then the old checksum is
//   removed, the archive is replaced, the new checksum is written, and the third file is removed. Thus no checksum file
//   is ever wrong, and a reader that finds none can still verify the archive.
// - An archive in the other compression is removed last. Until then readers take the zstd one, which is complete.
//
// Everything is prepared before the first change, so a full disk stops the push while the store is as it was.
//
// On S3 a holder that stalls loses the lock, and a request of its may then arrive after another push has finished. So
// a file is removed only in the version that was seen under the lock. Not every server obeys that, and so a holder that
// has lost the lock also takes it again, corrects the checksum, and puts its own archive back if none is left.
class LockedArtifact {
 public:
  LockedArtifact(WritableStore& store, std::string stem);

  // Returns whether a listing shows that a push of the artifact is under way, or was interrupted.
  static bool is_unfinished(const std::vector<StoredFile>& listing, const std::string& stem);

  // Returns the archive that readers take, if there is any.
  std::optional<StoredFile> archive() const;
  bool has_file(const std::string& name) const { return find_named(files_, name) != nullptr; }
  // Makes `upload` the artifact's only archive. Without `overwrite` it returns false if somebody else has just put one:
  // a push that took the lock over, or a writer that takes no lock, such as TheRock's script.
  bool publish(const std::string& name, Upload& upload, const std::string& sha256, bool overwrite);
  // Gives the archive its checksum file if it lacks one, and removes what an interrupted push has left.
  void repair();

 private:
  void look();
  void expect_lock();
  // Returns false if the lock is still held. Otherwise it waits for the lock, and looks at the files again.
  bool regain_lock();
  // Stores the archive with its checksum, and leaves the other compression alone. It returns what publish() does.
  bool put(const std::string& name, Upload& upload, const std::string& sha256, bool overwrite);
  bool add(const std::string& name, Upload& upload, Upload& checksum, bool overwrite);
  void replace(const StoredFile& old, Upload& upload, Upload& checksum, const std::string& sha256);
  // If somebody else has written too, only the stored archive itself can tell what its checksum is. This writes and
  // returns that checksum, unless the archive is gone.
  std::optional<std::string> restore_checksum(const std::string& name);
  Removal remove_as_seen(const std::string& name);
  void remove_archive(const std::string& name);
  // Removes the archive `other`. If that is refused, it takes back the new archive `name`.
  void supersede(const std::string& other, const std::string& name);
  void remove_leftovers();
  std::string digest_of(StoredFile archive);

  WritableStore& store_;
  std::string stem_;
  std::unique_ptr<StoreLock> lock_;
  std::vector<StoredFile> files_;
};

}  // namespace anyccl::release::store
