#pragma once

#include <atomic>
#include <set>

#include "release/artifact/output_tree.hpp"

namespace anyccl::release::artifact {

enum class Layout {
  extract,    // Each archive as it is, in a new folder of its name.
  merge,      // One tree, as tar would make it.
  flatten,    // One tree, without the prefixes: an installation.
  bootstrap,  // One tree with them, each emptied first and marked as prebuilt: a build folder.
};

// For all the archives of one command. All of ROCm, for every GPU, is some tens of GB.
struct Amounts {
  uint64_t bytes = uint64_t{1} << 40;
  uint64_t members = 5'000'000;
};

class Unpacker {
 public:
  Unpacker(std::string output, Layout layout, Amounts limits = {});

  // Several threads may call it at once.
  void add(const OpenFile& archive);
  Amounts finish();

 private:
  void count(const Member& member);
  void extract(const OpenFile& archive);
  void write_as_it_is(const OpenFile& archive, OutputTree& tree);
  void write_by_prefixes(const OpenFile& archive);

  std::string output_;
  Layout layout_;
  Amounts limits_;
  OutputTree tree_;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<uint64_t> members_ = 0;
  std::mutex mutex_;
  std::set<std::string> folders_;  // Those that were extracted, or emptied.
};

// Verifies those that have a checksum file.
Amounts unpack_archives(const std::vector<std::string>& paths, const std::string& output, Layout layout,
                        Amounts limits = {});

}  // namespace anyccl::release::artifact
