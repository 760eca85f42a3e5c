#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "release/artifact/tar.hpp"

namespace anyccl::release::artifact {

// A folder into which several archives are unpacked at once. No link inside it is ever followed, so nothing can be
// written outside it. What the folder held before is replaced, but two archives must agree on each path.
//
// The first writer to reach a path claims it, writes it, and then settles the claim. A later writer waits until the
// claim is settled, and compares its own content with the file on the disk. If the first writer fails, its claim is
// dropped, and the next one writes the path.
class OutputTree {
 public:
  // A function that passes a file's bytes to a sink.
  using Content = std::function<void(const Sink&)>;

  explicit OutputTree(const std::string& root);

  // Writes the members of one archive. Only one thread may use it.
  class Writer {
   public:
    Writer(OutputTree& tree, std::string archive);

    void add(const TarMember& member, const Content& content);
    // Removes everything from a folder that has not been unpacked into it.
    void clear(const std::string& folder);

   private:
    int open_folder(const std::string& path);

    OutputTree& tree_;
    size_t archive_;
    // The folders that lead to the last member stay open, because the next member is likely to share them.
    std::vector<std::pair<std::string, base::Descriptor>> open_folders_;
  };

 private:
  struct Claim {
    TarMember::Kind kind;
    size_t archive;
    bool is_written;
  };

  // If the path was claimed before, waits until it is written and returns that claim. Otherwise the path is now the
  // caller's, who must call settle() unless the claim is marked as written.
  std::optional<Claim> claim(const std::string& path, const Claim& mine);
  void settle(const std::string& path, bool is_written);
  std::optional<Claim> find(const std::string& path);
  [[noreturn]] void throw_conflict(const std::string& path, const Claim& earlier, const char* how);
  void remove_unclaimed(const std::string& folder);

  std::string root_;
  base::Descriptor root_folder_;
  std::mutex mutex_;
  std::condition_variable settled_;
  std::unordered_map<std::string, Claim> claims_;
  std::vector<std::string> archives_;
};

}  // namespace anyccl::release::artifact
