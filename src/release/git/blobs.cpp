#include "release/git/blobs.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <set>

#include "release/process/capture.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::release::git {
namespace {

constexpr size_t kBufferBytes = 256 << 10;
constexpr size_t kWholeBytes = 64 << 10;

std::vector<TreeItem> parse_tree(const std::string& output) {
  std::vector<TreeItem> items;
  for (const std::string& line : base::split(output, '\0')) {
    const size_t tab = line.find('\t');
    if (tab == std::string::npos) continue;
    const size_t id = line.rfind(' ', tab) + 1;
    items.push_back({line.substr(0, line.find(' ')), line.substr(id, tab - id), line.substr(tab + 1)});
  }
  return items;
}

}  // namespace

std::vector<TreeItem> list_files(const Repository& repository, const std::string& commit, const std::string& folder) {
  std::vector<TreeItem> items =
      parse_tree(repository.run({"ls-tree", "-r", "-z", "--full-tree", commit, "--", folder.empty() ? "." : folder}));
  for (size_t slash = folder.find('/'); items.empty() && slash != std::string::npos;
       slash = folder.find('/', slash + 1)) {
    items = parse_tree(repository.run({"ls-tree", "-z", "--full-tree", commit, "--", folder.substr(0, slash)}));
    std::erase_if(items, [](const TreeItem& item) { return !item.is_submodule(); });
  }
  return items;
}

void prefetch_blobs(const Repository& repository, const std::string& commit, const std::string& folder,
                    const Names& ids) {
  const std::optional<std::string> setting =
      repository.ask({"config", "--get-regexp", R"(^remote\..*\.promisor$)", "true"});
  if (!setting) return;
  const std::string remote = setting->substr(7, setting->find(".promisor ") - 7);
  const std::set<std::string> wanted(ids.begin(), ids.end());
  std::string missing;
  const std::string objects = repository.run({"rev-list", "--objects", "--missing=print", commit + ":" + folder});
  for (const std::string& line : base::split(objects, '\n')) {
    if (line.starts_with('?') && wanted.contains(line.substr(1))) missing += line.substr(1) + "\n";
  }
  if (missing.empty()) return;
  repository.run({"-c", "fetch.negotiationAlgorithm=noop", "fetch", "--no-tags", "--no-write-fetch-head",
                  "--recurse-submodules=no", "--filter=blob:none", "--stdin", "--", remote},
                 missing);
}

BlobReader::BlobReader(const Repository& repository, std::span<const std::string> ids)
    : errors_(file_in_memory()), buffer_(kBufferBytes, '\0') {
  std::string lines;
  for (const std::string& id : ids) lines += id + "\n";
  const OpenFile input = file_in_memory(lines);
  auto [from_git, to_us] = base::make_pipe();
  fcntl(from_git.get(), F_SETPIPE_SZ, kBufferBytes);
  // Limit git's memory. By default it maps whole packs, and holds blobs of up to 512 MiB in memory.
  base::Command command = repository.command({"-c", "core.bigFileThreshold=4m", "-c", "core.packedGitWindowSize=4m",
                                              "-c", "core.packedGitLimit=12m", "-c", "core.deltaBaseCacheLimit=16m",
                                              "cat-file", "--batch", "--buffer"});
  command.input = input.descriptor();
  command.output = to_us.get();
  command.errors = errors_.descriptor();
  git_ = base::spawn(command);
  output_ = std::move(from_git);
}

BlobReader::~BlobReader() {
  kill(git_, SIGTERM);
  TEMP_FAILURE_RETRY(waitpid(git_, nullptr, 0));
}

void BlobReader::fill(size_t at_least) {
  if (end_ - begin_ >= at_least) return;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  while (end_ < at_least) {
    const ssize_t got = TEMP_FAILURE_RETRY(::read(output_.get(), buffer_.data() + end_, buffer_.size() - end_));
    if (got <= 0) throw_error("git cannot read it: ", without_secrets(std::string(base::trim(errors_.content()))));
    end_ += static_cast<size_t>(got);
  }
}

uint64_t BlobReader::next() {
  while (!piece().empty()) {
  }
  // A line end follows each blob.
  const size_t start = std::exchange(is_first_, false) ? 0 : 1;
  const auto held = [&] { return Bytes(buffer_).substr(begin_, end_ - begin_); };
  while (held().find('\n', start) == Bytes::npos) fill(held().size() + 1);
  const Bytes heading = held().substr(0, held().find('\n', start));
  begin_ += heading.size() + 1;
  const std::optional<uint64_t> size = base::parse_number<uint64_t>(heading.substr(heading.rfind(' ') + 1));
  if (!size) throw_error("the clone lacks its content: ", base::trim(heading));
  return left_ = *size;
}

Bytes BlobReader::piece() {
  fill(std::min<uint64_t>(left_, kWholeBytes));
  const Bytes bytes = Bytes(buffer_).substr(begin_, std::min<uint64_t>(left_, end_ - begin_));
  begin_ += bytes.size();
  left_ -= bytes.size();
  return bytes;
}

}  // namespace anyccl::release::git
