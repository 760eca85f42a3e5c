#include "release/artifact/output_tree.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>

#include "base/files.hpp"
#include "base/scope_exit.hpp"

namespace anyccl::release::artifact {
namespace {

namespace fs = std::filesystem;
using Kind = TarMember::Kind;

constexpr int kFolderFlags = O_PATH | O_DIRECTORY | O_CLOEXEC;

// Splits a path into its folder, which is empty at the top, and its name.
std::pair<std::string, std::string> split_path(const std::string& path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) return {"", path};
  return {path.substr(0, slash), path.substr(slash + 1)};
}

[[noreturn]] void throw_write_error(const std::string& path) {
  throw_error("cannot write ", path, ": ", base::errno_text(errno));
}

// A name in an open folder.
struct FolderEntry {
  OpenFile open() const {
    base::Descriptor file(openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (!file) throw_error("cannot read ", name, ": ", base::errno_text(errno));
    return {name, std::move(file)};
  }

  std::string link_target() const {
    std::string target(PATH_MAX, '\0');
    target.resize(static_cast<size_t>(std::max<ssize_t>(readlinkat(folder, name.c_str(), target.data(), PATH_MAX), 0)));
    return target;
  }

  // Returns whether the file has this content. If either archive marks the file as executable it becomes so, which
  // makes the result independent of their order.
  bool holds(const OutputTree::Content& content, bool is_executable) const {
    const OpenFile file = open();
    uint64_t offset = 0;
    bool same = true;
    std::string there;
    content([&](Bytes piece) {
      there.resize(piece.size());
      same = same && file.read_at(offset, there.data(), there.size()) == there.size() && there == piece;
      offset += piece.size();
    });
    struct stat status = {};
    if (!same || fstat(file.descriptor(), &status) != 0 || offset != static_cast<uint64_t>(status.st_size))
      return false;
    if (is_executable) fchmod(file.descriptor(), status.st_mode | (status.st_mode & 0444) >> 2);
    return true;
  }

  int folder;
  std::string name;
};

// Returns false, with errno set, if the file cannot be created or closed. `shown` is its final path, for messages.
bool write_new_file(const FolderEntry& place, bool is_executable, const OutputTree::Content& content,
                    const std::string& shown) {
  base::Descriptor file(
      openat(place.folder, place.name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_executable ? 0777 : 0666));
  if (!file) return false;
  content([&](Bytes piece) {
    if (!base::write_all(file.get(), piece)) throw_write_error(shown);
  });
  return close(file.release()) == 0;
}

}  // namespace

OutputTree::OutputTree(const std::string& root, Options options) : root_(root), options_(std::move(options)) {
  make_folder(root);
  root_folder_.reset(open(root.c_str(), kFolderFlags));
  if (!root_folder_) throw_write_error(root);
}

std::optional<OutputTree::Claim> OutputTree::claim(const std::string& path, const Claim& mine) {
  std::unique_lock lock(mutex_);
  for (;;) {
    const auto [found, is_new] = claims_.try_emplace(path, mine);
    if (is_new) return std::nullopt;
    if (found->second.is_written) return found->second;
    settled_.wait(lock);
  }
}

void OutputTree::settle(const std::string& path, bool is_written) {
  const std::scoped_lock lock(mutex_);
  if (is_written) {
    claims_.at(path).is_written = true;
  } else {
    claims_.erase(path);
  }
  settled_.notify_all();
}

std::optional<OutputTree::Claim> OutputTree::find(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const auto found = claims_.find(path);
  return found != claims_.end() && found->second.is_written ? std::optional(found->second) : std::nullopt;
}

std::string OutputTree::describe_conflict(const std::string& path, const Claim& earlier, const char* how) {
  const std::scoped_lock lock(mutex_);
  return base::concat("it and ", archives_[earlier.archive], " put ", how, " at ", path);
}

void OutputTree::remove_unclaimed(const std::string& folder) {
  const std::vector<fs::path> entries(fs::directory_iterator(fs::path(root_) / folder), {});
  for (const fs::path& entry : entries) {
    const std::string path = base::concat(folder, "/", entry.filename().string());
    if (!claims_.contains(path)) {
      fs::remove_all(entry);
    } else if (claims_.at(path).kind == Kind::folder && fs::is_directory(fs::symlink_status(entry))) {
      remove_unclaimed(path);
    }
  }
}

OutputTree::Writer::Writer(OutputTree& tree, std::string archive) : tree_(tree), name_(std::move(archive)) {
  const std::scoped_lock lock(tree.mutex_);
  archive_ = tree.archives_.size();
  tree.archives_.push_back(name_);
}

int OutputTree::Writer::open_folder(const std::string& path) {
  constexpr size_t kMostDepth = 100;
  const auto is_on_the_way = [&](const std::string& open) {
    return path.starts_with(open) && (path.size() == open.size() || path[open.size()] == '/');
  };
  while (!open_folders_.empty() && !is_on_the_way(open_folders_.back().first)) open_folders_.pop_back();
  for (;;) {
    const int parent = open_folders_.empty() ? tree_.root_folder_.get() : open_folders_.back().second.get();
    const size_t start = open_folders_.empty() ? 0 : open_folders_.back().first.size() + 1;
    if (start >= path.size()) return parent;
    if (open_folders_.size() == kMostDepth) throw_error(path, " is more than ", kMostDepth, " folders deep");
    std::string next = path.substr(0, path.find('/', start));
    const std::optional<Claim> earlier = tree_.claim(next, {Kind::folder, archive_, true});
    if (earlier && earlier->kind != Kind::symlink && earlier->kind != Kind::folder)
      throw_error(tree_.describe_conflict(next, *earlier, "a folder and a file"));
    if (earlier && earlier->kind == Kind::symlink)
      throw_error(path, " lies behind the link ", next, ", which is never followed");
    const char* name = next.c_str() + start;
    if (mkdirat(parent, name, 0777) != 0 && errno != EEXIST) throw_write_error(tree_.root_ + "/" + next);
    base::Descriptor folder(openat(parent, name, kFolderFlags | O_NOFOLLOW));
    if (!folder && errno != ENOTDIR) throw_write_error(tree_.root_ + "/" + next);
    if (!folder)
      throw_error(tree_.root_, "/", next,
                  " is in the way of a folder: it is a file, or a link, which is never followed");
    open_folders_.emplace_back(std::move(next), std::move(folder));
  }
}

void OutputTree::Writer::add(const TarMember& member, const Content& content) {
  if (member.kind == Kind::folder) return static_cast<void>(open_folder(member.path));
  base::Descriptor original_folder;
  const auto [target_folder, target_name] = split_path(member.target);
  if (member.kind == Kind::hard_link) {
    const std::optional<Claim> original = tree_.find(member.target);
    if (!original || original->kind != Kind::file)
      throw_error(member.path, " is a hard link to ", member.target, ", which is no file that was unpacked before it");
    original_folder.reset(fcntl(open_folder(target_folder), F_DUPFD_CLOEXEC, 0));
  }
  const auto [folder, name] = split_path(member.path);
  const FolderEntry place{open_folder(folder), name};
  const FolderEntry original{original_folder.get(), target_name};
  const Kind kind = member.kind == Kind::hard_link ? Kind::file : member.kind;

  if (const std::optional<Claim> earlier = tree_.claim(member.path, {kind, archive_, false})) {
    const auto from_original = [&](const Sink& sink) { original.open().read(sink); };
    const bool same = earlier->kind == kind && (kind == Kind::symlink       ? place.link_target() == member.target
                                                : member.kind == Kind::file ? place.holds(content, member.is_executable)
                                                                            : place.holds(from_original, false));
    if (same) return;
    const char* how = earlier->kind != kind   ? "different kinds of file"
                      : kind == Kind::symlink ? "different links"
                                              : "different bytes";
    const std::string conflict = tree_.describe_conflict(member.path, *earlier, how);
    if (!tree_.options_.on_conflict) throw_error(conflict);
    return tree_.options_.on_conflict(name_ + ": " + conflict);
  }
  bool is_written = false;
  const base::ScopeExit settle([&] { tree_.settle(member.path, is_written); });
  install(member, place.folder, [&](int in, const char* as) {
    if (member.kind == Kind::file)
      return write_new_file({in, as}, member.is_executable, content, tree_.root_ + "/" + member.path);
    return (kind == Kind::symlink ? symlinkat(member.target.c_str(), in, as)
                                  : linkat(original.folder, original.name.c_str(), in, as, 0)) == 0;
  });
  is_written = true;
}

int OutputTree::Writer::scratch_folder() {
  if (!scratch_) scratch_folder_.reset(open(scratch_.emplace(tree_.root_).path().c_str(), kFolderFlags));
  if (!scratch_folder_) throw_write_error(tree_.root_);
  return scratch_folder_.get();
}

void OutputTree::Writer::install(const TarMember& member, int folder, const Maker& make) {
  const std::string shown = tree_.root_ + "/" + member.path;
  const std::string name = split_path(member.path).second;
  if (tree_.options_.is_scratch) {
    if (!make(folder, name.c_str())) throw_write_error(shown);
    return;
  }
  tree_.options_.inputs.expect_none_in(folder, name, shown);
  const auto rename_from = [&](const FolderEntry& made) {
    if (renameat(made.folder, made.name.c_str(), folder, name.c_str()) == 0) return true;
    if (errno == EISDIR) throw_error("the folder ", shown, " is in the way; remove it, or unpack elsewhere");
    return false;
  };
  const FolderEntry made{scratch_folder(), "member"};
  if (make(made.folder, made.name.c_str()) && rename_from(made)) return;
  if (errno != EXDEV) throw_write_error(shown);

  // The member's folder is on another mount than the root, so it needs a scratch folder there.
  const base::ScopeExit discard([&] { unlinkat(made.folder, made.name.c_str(), 0); });
  const ScratchFolder scratch(fs::path(shown).parent_path());
  const FolderEntry again{AT_FDCWD, scratch.path() / made.name};
  const auto from_first = [&](const Sink& sink) { made.open().read(sink); };
  const bool is_made = member.kind == Kind::file ? write_new_file(again, member.is_executable, from_first, shown)
                                                 : make(again.folder, again.name.c_str());
  if (!is_made || !rename_from(again)) throw_write_error(shown);
}

void OutputTree::Writer::clear(const std::string& folder) {
  open_folder(folder);
  const std::scoped_lock lock(tree_.mutex_);
  tree_.remove_unclaimed(folder);
}

void OutputTree::Writer::remove(const std::string& path) {
  const std::string shown = tree_.root_ + "/" + path;
  const auto [parent, name] = split_path(path);
  const int folder = open_folder(parent);
  tree_.options_.inputs.expect_none_in(folder, name, shown);
  if (unlinkat(folder, name.c_str(), 0) != 0 && errno != ENOENT) throw_write_error(shown);
}

}  // namespace anyccl::release::artifact
