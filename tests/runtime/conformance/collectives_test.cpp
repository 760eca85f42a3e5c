// Runs every collective with every type and operator on every back end, at awkward sizes and alignments.
#include "base/hash.hpp"
#include "runtime/conformance/checker.hpp"
#include "support/numbers.hpp"

namespace anyccl::test {
namespace {

constexpr std::array kKinds = {ANYCCL_ALL_REDUCE, ANYCCL_REDUCE,       ANYCCL_REDUCE_SCATTER, ANYCCL_ALL_GATHER,
                               ANYCCL_BROADCAST,  ANYCCL_GATHER,       ANYCCL_SCATTER,        ANYCCL_ALL_TO_ALL,
                               ANYCCL_SEND,       ANYCCL_ALL_GATHER_V, ANYCCL_ALL_TO_ALL_V,   ANYCCL_REDUCE_SCATTER_V};

class Conformance : public testing::TestWithParam<std::tuple<Platform, int>> {
 protected:
  static const Platform& platform() { return std::get<0>(GetParam()); }
  static int size() { return std::get<1>(GetParam()); }

  // A hash of the case chooses its root, placement and alignment, so that all occur without multiplying the cases.
  static void vary_and_run(Checker& checker, Case what) {
    const uint64_t random = base::mix(what.seed(), base::hash_text(platform().name, static_cast<uint64_t>(size())));
    if (!in_sample(random) || HasFailure()) return;
    if (has_root(what.kind)) what.root = static_cast<int>(random % static_cast<uint64_t>(size()));
    what.in_place = (random >> 8) % 2 == 0 && what.kind != ANYCCL_ALL_TO_ALL && what.kind != ANYCCL_ALL_TO_ALL_V &&
                    what.kind != ANYCCL_SEND;
    what.misalignment = std::array<size_t, 4>{0, 1, 4, 24}[(random >> 16) % 4];
    checker.run(what);
  }
};

TEST_P(Conformance, EveryTypeAndOperator) {
  platform().run(size(), [](Communicator& comm) {
    Checker checker(platform(), comm);
    for (const anyccl_collective kind : kKinds) {
      for (int dtype = ANYCCL_I8; dtype <= ANYCCL_F8E5M2; ++dtype) {
        for (int op = ANYCCL_SUM; op <= (reduces(kind) ? ANYCCL_AVG : ANYCCL_SUM); ++op) {
          for (const size_t count : {0U, 1U, 13U, 67U, 601U}) {
            vary_and_run(checker, {kind, static_cast<anyccl_dtype>(dtype), static_cast<anyccl_op>(op), count});
          }
        }
      }
    }
  });
}

// The sizes lie on either side of those at which a back end changes its algorithm or its number of pieces.
TEST_P(Conformance, LargerSizes) {
  platform().run(size(), [](Communicator& comm) {
    Checker checker(platform(), comm);
    const size_t largest = platform().tuning.empty() ? 1 << 20 : 1 << 13;
    for (const anyccl_collective kind : kKinds) {
      for (size_t bytes = 64; bytes <= largest; bytes *= bytes < 65536 ? 2 : 4) {
        const anyccl_dtype dtype =
            std::array{ANYCCL_F64, ANYCCL_I64, ANYCCL_F32, ANYCCL_BF16}[bytes < 65536 ? bytes % 7 % 4 : bytes % 7 % 2];
        const size_t count = bytes / width_of(dtype);
        vary_and_run(checker, {kind, dtype, ANYCCL_SUM, count + 1});
        if (bytes < 65536) vary_and_run(checker, {kind, dtype, ANYCCL_SUM, count - 1});
        if (bytes < 65536) vary_and_run(checker, {kind, dtype, ANYCCL_SUM, count});
      }
    }
  });
}

std::string name_of(const testing::TestParamInfo<Conformance::ParamType>& test) {
  return base::concat(std::get<0>(test.param).name, "_", std::get<1>(test.param));
}

std::vector<Conformance::ParamType> platforms_with_sizes() {
  std::vector<Conformance::ParamType> pairs;
  for (const Platform& platform : all_platforms()) {
    for (const int size : rank_counts(platform)) pairs.emplace_back(platform, size);
  }
  return pairs;
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(platforms_with_sizes()), name_of);
INSTANTIATE_TEST_SUITE_P(Direct, Conformance,
                         testing::Combine(testing::ValuesIn(direct_platforms()),
                                          testing::ValuesIn(direct_rank_counts())),
                         name_of);

}  // namespace
}  // namespace anyccl::test
