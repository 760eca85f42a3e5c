#pragma once

#include "release/bisect/builds/prefetcher.hpp"
#include "release/bisect/evidence.hpp"
#include "release/bisect/journal.hpp"

namespace anyccl::release::bisect {

struct Candidate {
  size_t position;
  Installation installation;
};

// The search of a journal's last level: it finds and fetches what the evidence asks for.
class Hunt {
 public:
  // `settings` are the journal's, with any secret still in them.
  Hunt(const Settings& settings, Journal& journal, const Workshop& workshop, Reporter& reporter);
  Hunt(const Hunt&) = delete;
  Hunt& operator=(const Hunt&) = delete;
  ~Hunt() { prefetcher_.stop(); }

  // Nothing once there is an answer, or no way to go on.
  std::optional<Candidate> next();
  // Until next() is called, fetches what is likely to be wanted after this commit.
  void prefetch_after(size_t position);

  Answer answer();
  // Whether the same search could still come further.
  bool was_cut_short();
  // How --base would name the build of a commit that was tested; empty unless it is made of artifacts.
  std::string as_base(size_t position);

 private:
  bool must_stop();
  void stop_prefetching(std::optional<size_t> wanted);
  void add_gap(size_t position, const Gap& gap);
  void add_build(size_t position, bool was_fetched);

  const Settings& settings_;
  Journal& journal_;
  const Level& level_;
  Reporter& reporter_;
  Range range_;
  Prefetcher prefetcher_;
  Catalog catalog_;
  Installer installer_;
  Evidence evidence_;
  std::map<size_t, bool> prefetched_;  // Whether each had to be downloaded.
  int failures_in_a_row_ = 0;
  std::string why_stopped_;
};

}  // namespace anyccl::release::bisect
