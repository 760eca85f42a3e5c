#pragma once

#include "release/bisect/builds/prefetcher.hpp"
#include "release/bisect/evidence.hpp"
#include "release/bisect/journal.hpp"

namespace anyccl::release::bisect {

struct Candidate {
  size_t position;
  Installation installation;
};

// Searches the range of the journal's last level. It finds, fetches and installs the builds that Evidence asks for.
class RangeSearch {
 public:
  // `settings` must be those of the journal, but with their secrets, which the journal does not store.
  RangeSearch(const BisectSettings& settings, Journal& journal, const CommandContext& context, Reporter& reporter);
  RangeSearch(const RangeSearch&) = delete;
  RangeSearch& operator=(const RangeSearch&) = delete;
  ~RangeSearch() { prefetcher_.stop(); }

  // Installs the next commit to test and returns it. Returns nothing once there is an answer, or no way to go on.
  std::optional<Candidate> next();
  // Fetches the builds that are likely to be needed after this commit, in the background until next() is called.
  void prefetch_after(size_t position);

  Answer answer();
  // Returns whether the search stopped early, so that running it again could get further.
  bool was_cut_short();
  // Returns the value of --base that names a tested commit's build. It is empty unless that build is made of artifacts.
  std::string as_base(size_t position);

 private:
  bool must_stop();
  void stop_prefetching(std::optional<size_t> wanted);
  void add_gap(size_t position, const Gap& gap);
  void add_build(size_t position, bool was_fetched);

  const BisectSettings& settings_;
  Journal& journal_;
  const Level& level_;
  Reporter& reporter_;
  Range range_;
  Prefetcher prefetcher_;
  Catalog catalog_;
  Installer installer_;
  Evidence evidence_;
  std::map<size_t, bool> prefetched_;  // For each position, whether its build had to be downloaded.
  bool needs_source_;
  int failures_in_a_row_ = 0;
  std::string why_stopped_;
};

}  // namespace anyccl::release::bisect
