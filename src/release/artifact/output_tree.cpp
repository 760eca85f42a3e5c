#include "release/artifact/output_tree.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>

#include "base/files.hpp"
#include "base/scope_exit.hpp"
#include "release/files/folders.hpp"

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

}  // namespace

OutputTree::OutputTree(const std::string& root) : root_(root) {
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

void OutputTree::throw_conflict(const std::string& path, const Claim& earlier, const char* how) {
  const std::scoped_lock lock(mutex_);
  throw_error("it and ", archives_[earlier.archive], " put ", how, " at ", path);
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

OutputTree::Writer::Writer(OutputTree& tree, std::string archive) : tree_(tree) {
  const std::scoped_lock lock(tree.mutex_);
  archive_ = tree.archives_.size();
  tree.archives_.push_back(std::move(archive));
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
      tree_.throw_conflict(next, *earlier, "a folder and a file");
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
    if (earlier->kind != kind) tree_.throw_conflict(member.path, *earlier, "different kinds of file");
    const auto from_original = [&](const Sink& sink) { original.open().read(sink); };
    const bool same = kind == Kind::symlink       ? place.link_target() == member.target
                      : member.kind == Kind::file ? place.holds(content, member.is_executable)
                                                  : place.holds(from_original, false);
    if (!same)
      tree_.throw_conflict(member.path, *earlier, kind == Kind::symlink ? "different links" : "different bytes");
    return;
  }
  bool is_written = false;
  const base::ScopeExit settle([&] { tree_.settle(member.path, is_written); });
  const auto make = [&](const char* as) {
    return kind == Kind::symlink ? symlinkat(member.target.c_str(), place.folder, as)
           : member.kind == Kind::file
               ? openat(place.folder, as, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, member.is_executable ? 0777 : 0666)
               : linkat(original.folder, original.name.c_str(), place.folder, as, 0);
  };
  const auto fail = [&] {
    if (errno == EISDIR)
      throw_error("the folder ", tree_.root_, "/", member.path, " is in the way; remove it, or unpack elsewhere");
    throw_write_error(tree_.root_ + "/" + member.path);
  };
  // An existing file is never opened for writing. The new one gets a temporary name, and replaces it once it is
  // complete.
  std::string made_as = place.name;
  int made = make(made_as.c_str());
  if (made < 0 && errno == EEXIST) made = make((made_as = ".tmp-" + base::hex(base::random_token())).c_str());
  if (made < 0) fail();
  const base::ScopeExit discard([&] {
    if (!is_written) unlinkat(place.folder, made_as.c_str(), 0);
  });
  if (member.kind == Kind::file) {
    base::Descriptor file(made);
    content([&](Bytes piece) {
      if (!base::write_all(made, piece)) fail();
    });
    if (close(file.release()) != 0) fail();
  }
  if (made_as != place.name && renameat(place.folder, made_as.c_str(), place.folder, place.name.c_str()) != 0) fail();
  is_written = true;
}

void OutputTree::Writer::clear(const std::string& folder) {
  open_folder(folder);
  const std::scoped_lock lock(tree_.mutex_);
  tree_.remove_unclaimed(folder);
}

}  // namespace anyccl::release::artifact
