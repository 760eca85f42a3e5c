// What each commit of a range would be tested with. Nothing is downloaded for that.
#pragma once

#include <variant>

#include "release/bisect/builds/finder.hpp"
#include "release/bisect/builds/scope.hpp"

namespace anyccl::release::bisect {

struct Recipe {
  Build own;  // With only the parts that are needed.
  bool is_built_here = false;
  Parts base = {};
  // A base that is not made of artifacts loses the files that these parts have.
  Parts stale = {};
  bool is_rebuilt = false;
  Names replaced = {};
  Names downstream = {};
};

class Catalog {
 public:
  // Looks up the ends, which tell what a build should hold.
  Catalog(const BuildSettings& settings, const Range& range, Reporter& reporter);

  const Scope& scope() const { return scope_; }
  const std::optional<Build>& base() const { return base_; }
  // Throws Missing. Several threads may call it.
  const Recipe& recipe(size_t position);
  // Refuses a range in which no commit has a build.
  void expect_builds() const;
  // Why the components under test could not be tested, if there is a reason.
  Names lacks() const;

 private:
  void settle_ends();
  void replace_unfinished_ends();
  std::optional<size_t> settle_end(size_t from, size_t to);
  Recipe look_up(size_t position);
  Recipe compose(const Build& build, bool is_built_here = false) const;

  const BuildSettings& settings_;
  const Range& range_;
  Scope scope_;
  BuildFinder finder_;
  std::optional<Build> base_;
  std::vector<Build> ends_;       // The outermost that CI has made, whole.
  Names expected_;                // What both of those have.
  Names expected_of_unfinished_;  // What a run that did not succeed must have as well.
  std::mutex mutex_;
  std::map<size_t, std::variant<Recipe, Gap>> known_;
};

}  // namespace anyccl::release::bisect
