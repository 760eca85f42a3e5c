#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "release/artifact/tar.hpp"

namespace anyccl::release::artifact {

// A folder that several archives are unpacked into at once. No link inside it is ever followed, so nothing can be
// written outside it. What it held before is replaced, but two archives must agree on each path.
class OutputTree {
 public:
  // Gives a file's bytes to a sink.
  using Content = std::function<void(const Sink&)>;

  explicit OutputTree(const std::string& root);

  // One archive's access, for one thread.
  class Writer {
   public:
    Writer(OutputTree& tree, std::string archive);

    void add(const Member& member, const Content& content);
    // Removes from a folder all that has not been unpacked into it.
    void clear(const std::string& folder);

   private:
    int open_folder(const std::string& path);

    OutputTree& tree_;
    size_t archive_;
    // The folders on the way to the last member, which the next is likely to share.
    std::vector<std::pair<std::string, base::Descriptor>> open_folders_;
  };

 private:
  struct Claim {
    Member::Kind kind;
    size_t archive;
    bool is_written;
  };

  // The earlier claim if there is one, once that is written. Otherwise the caller must settle() the path.
  std::optional<Claim> claim(const std::string& path, const Claim& mine);
  void settle(const std::string& path, bool is_written);
  std::optional<Claim> find(const std::string& path);
  [[noreturn]] void refuse_conflict(const std::string& path, const Claim& earlier, const char* how);
  void remove_unclaimed(const std::string& folder);

  std::string root_;
  base::Descriptor root_folder_;
  std::mutex mutex_;
  std::condition_variable settled_;
  std::unordered_map<std::string, Claim> claims_;
  std::vector<std::string> archives_;
};

}  // namespace anyccl::release::artifact
