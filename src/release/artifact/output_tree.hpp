#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "release/artifact/tar.hpp"
#include "release/files/folders.hpp"
#include "release/files/inputs.hpp"

namespace anyccl::release::artifact {

// A folder into which several archives are unpacked at once. No link inside it is ever followed, so nothing can be
// written outside it. What the folder held before is replaced, but two archives must agree on each path.
//
// The first writer to reach a path claims it, writes it, and then settles the claim. A later writer waits until the
// claim is settled, and compares its own content with the file on the disk. If the first writer fails, its claim is
// dropped, and the next one writes the path.
//
// A writer makes each file in a scratch folder of its own, and renames it once it is complete.
class OutputTree {
 public:
  // A function that passes a file's bytes to a sink.
  using Content = std::function<void(const Sink&)>;

  struct Options {
    Inputs inputs = {};
    // If this is set, it is told where two archives disagree, and the earlier file stays. Otherwise that is an error.
    std::function<void(const std::string&)> on_conflict = {};
    // The root is a new folder that nobody sees until it is complete, so files can be written under their own names.
    bool is_scratch = false;
  };

  explicit OutputTree(const std::string& root) : OutputTree(root, Options()) {}
  OutputTree(const std::string& root, Options options);

  // Writes the members of one archive. Only one thread may use it.
  class Writer {
   public:
    Writer(OutputTree& tree, std::string archive);

    void add(const TarMember& member, const Content& content);
    // Removes everything from a folder that has not been unpacked into it.
    void clear(const std::string& folder);
    // Removes a file, if it is there.
    void remove(const std::string& path);

   private:
    // Makes a member under a new name in a folder. It returns false, with errno set, if it cannot.
    using Maker = std::function<bool(int folder, const char* name)>;

    int open_folder(const std::string& path);
    int scratch_folder();
    void install(const TarMember& member, int folder, const Maker& make);

    OutputTree& tree_;
    std::string name_;
    size_t archive_;
    // The folders that lead to the last member stay open, because the next member is likely to share them.
    std::vector<std::pair<std::string, base::Descriptor>> open_folders_;
    std::optional<ScratchFolder> scratch_;
    base::Descriptor scratch_folder_;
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
  std::string describe_conflict(const std::string& path, const Claim& earlier, const char* how);
  void remove_unclaimed(const std::string& folder);

  std::string root_;
  Options options_;
  base::Descriptor root_folder_;
  std::mutex mutex_;
  std::condition_variable settled_;
  std::unordered_map<std::string, Claim> claims_;
  std::vector<std::string> archives_;
};

}  // namespace anyccl::release::artifact
