#pragma once

#include <atomic>
#include <set>

#include "release/artifact/output_tree.hpp"

namespace anyccl::release::artifact {

enum class UnpackMode {
  extract,    // Each archive goes unchanged into a new folder of its name.
  merge,      // All archives go into one tree, as with tar.
  flatten,    // All go into one tree without their prefixes, which gives an installation.
  bootstrap,  // All go into a build folder, where each prefix is emptied first and marked as prebuilt.
};

// The totals over all archives of one command. The defaults serve as limits; all of ROCm, for every GPU, is some tens
// of GB.
struct UnpackTotals {
  uint64_t bytes = uint64_t{1} << 40;
  uint64_t members = 5'000'000;
};

class Unpacker {
 public:
  Unpacker(std::string output, UnpackMode mode, UnpackTotals limits = {},
           OutputTree::Options options = OutputTree::Options());

  // Several threads may call it at once.
  void add(const OpenFile& archive);
  UnpackTotals finish();
  // After a bootstrap, removes the folders of the prefixes that got no file. Their markers stay.
  void remove_empty_prefixes() const;

 private:
  void count(const TarMember& member);
  void extract(const OpenFile& archive);
  void write_as_it_is(const OpenFile& archive, OutputTree& tree);
  void write_by_prefixes(const OpenFile& archive);

  std::string output_;
  UnpackMode mode_;
  UnpackTotals limits_;
  Inputs inputs_;
  OutputTree tree_;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<uint64_t> members_ = 0;
  std::mutex mutex_;
  std::set<std::string> folders_;  // The folders that have been extracted or emptied.
};

// Unpacks the archives in parallel, and verifies those that have a checksum file.
UnpackTotals unpack_archives(const std::vector<std::string>& paths, const std::string& output, UnpackMode mode,
                             UnpackTotals limits = {});

// Reads the whole archive, and throws unless it is complete, is compressed as its name says, and could be unpacked in
// every mode.
void expect_intact(const OpenFile& archive);

}  // namespace anyccl::release::artifact
