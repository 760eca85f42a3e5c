#pragma once

#include "release/bisect/builds/scope.hpp"
#include "release/bisect/builds/tree_cache.hpp"

namespace anyccl::release::bisect {

// A layer is one part of a build, unpacked as it lies in an installation. Layers are cached by content, so a part that
// several builds share is unpacked once. Several threads may use this class.
class Layers {
 public:
  Layers(const TestScope& scope, TreeCache& trees) : scope_(scope), trees_(trees) {}

  // Returns a key that changes whenever the part's content does.
  std::string key_of(const BuildPart& part);
  CachedTree obtain(const BuildPart& part);

 private:
  void unpack(const OpenFile& archive, const std::filesystem::path& root, bool may_nest) const;

  const TestScope& scope_;
  TreeCache& trees_;
  std::mutex mutex_;
  std::map<std::string, std::string> keys_;
};

}  // namespace anyccl::release::bisect
