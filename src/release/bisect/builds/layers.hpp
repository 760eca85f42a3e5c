#pragma once

#include "release/bisect/builds/scope.hpp"
#include "release/bisect/builds/tree_cache.hpp"

namespace anyccl::release::bisect {

// Each part of a build as it lies in an installation, unpacked once for all the builds that have the same content.
// Several threads may use it.
class Layers {
 public:
  Layers(const Scope& scope, TreeCache& trees) : scope_(scope), trees_(trees) {}

  // Stands for its content.
  std::string key_of(const Part& part);
  Tree obtain(const Part& part);

 private:
  void unpack(const OpenFile& archive, const std::filesystem::path& root, bool may_nest) const;

  const Scope& scope_;
  TreeCache& trees_;
  std::mutex mutex_;
  std::map<std::string, std::string> keys_;
};

}  // namespace anyccl::release::bisect
