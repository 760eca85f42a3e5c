#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "release/support/lists.hpp"

namespace anyccl::release {

// The files and folders that a command reads, which it must never replace or remove. They and the folders above them
// are known by their inodes, so no spelling of a path, link or mount can hide one.
class Inputs {
 public:
  Inputs() = default;
  explicit Inputs(const Names& paths);

  bool empty() const { return inputs_.empty(); }
  // Returns whether `place` is an input, or a folder that holds one.
  bool are_in(const std::filesystem::path& place) const;
  // Throws if it is.
  void expect_none_in(const std::filesystem::path& place) const;
  // Does the same for a name in an open folder, without following a link. `shown` is its path, for the message.
  void expect_none_in(int folder, const std::string& name, const std::string& shown) const;
  // Throws if `place` is an input, or lies in one.
  void expect_outside(const std::filesystem::path& place) const;

 private:
  const std::string* find(int folder, const std::string& name, int flags) const;
  const std::string* find(const std::filesystem::path& place) const;

  using Inode = std::pair<dev_t, ino_t>;
  std::map<Inode, std::string> inputs_;
  std::map<Inode, std::string> inputs_and_folders_above_;
};

}  // namespace anyccl::release
