#include "support/platform.hpp"

namespace anyccl::test {
namespace {

static_assert(std::is_convertible_v<const std::vector<float>&, Input>);
static_assert(std::is_convertible_v<std::span<BFloat16>, Output>);
static_assert(std::is_convertible_v<const Buffer<double>&, Output>);
static_assert(!std::is_convertible_v<const std::vector<float>&, Output>);
static_assert(!std::is_convertible_v<std::vector<float>, Input>, "a temporary would dangle in a group or on a stream");
static_assert(!std::is_convertible_v<std::vector<short>&, Input>, "NCCL has no 16-bit integers");

TEST(CppApi, ChecksSizesAndTypesOfViews) {
  LocalRanks ranks(2);
  std::vector<float> three(3);
  std::vector<float> four(4);
  std::vector<int> integers(3);
  const std::array<size_t, 2> counts = {3, 2};
  const auto refused = [](const std::function<void()>& call, const std::string& phrase) {
    EXPECT_THAT(error_of(call), fails_with(ANYCCL_INVALID_ARGUMENT, {phrase}));
  };
  refused([&] { ranks[0].all_reduce(three, four); }, "`in` has 3 elements and `out` has 4");
  refused([&] { ranks[0].all_gather(three, four); }, "1 and 2 equal blocks");
  refused([&] { ranks[0].all_to_all(three, three); }, "2 and 2 equal blocks");
  refused([&] { ranks[0].all_reduce(three, integers); }, "differ in type");
  refused([&] { ranks[0].all_gather_v(three, four, counts); }, "must fit");
  refused([&] { ranks[0].copy(three, four); }, "differ in size");
}

TEST(CppApi, NamesCoverEveryValueAndNoOther) {
  EXPECT_STREQ(anyccl_dtype_name(ANYCCL_BF16), "bfloat16");
  EXPECT_STREQ(anyccl_op_name(ANYCCL_MIN), "min");
  EXPECT_STREQ(anyccl_collective_name(ANYCCL_ALL_TO_ALL_V), "all_to_all_v");
  EXPECT_STREQ(anyccl_status_name(ANYCCL_SYSTEM_ERROR), "system error");
  EXPECT_EQ(anyccl_dtype_name(static_cast<anyccl_dtype>(12)), nullptr);
  EXPECT_EQ(anyccl_dtype_size(static_cast<anyccl_dtype>(-1)), 0);
  EXPECT_EQ(anyccl_comm_rank(nullptr), -1);
  EXPECT_EQ(anyccl_comm_destroy(nullptr), ANYCCL_OK);
}

TEST(Options, AShorterOrLongerStructWorks) {
  Options older;
  older.struct_size = offsetof(anyccl_options, rank);
  older.size = -5;  // This field lies beyond the older struct's end, so it must not be read.
  EXPECT_EQ(Communicator(older).size(), 1);

  struct {
    Options known;
    int64_t future = 0;
  } newer;
  newer.known.struct_size = sizeof newer;
  EXPECT_EQ(Communicator(newer.known).size(), 1);
  newer.future = 1;
  EXPECT_THAT(error_of([&] { Communicator comm(newer.known); }), fails_with(ANYCCL_UNSUPPORTED, {"newer libanyccl"}));
}

TEST(Options, BadValuesAreNamed) {
  const auto refused = [](const std::function<void(Options&)>& change, const std::string& phrase) {
    in_child([&] {
      Options options;
      change(options);
      EXPECT_THAT(error_of([&] { Communicator comm(options); }), fails_with(ANYCCL_INVALID_ARGUMENT, {phrase}));
    });
  };
  refused([](Options& options) { options.struct_size = 0; }, "ANYCCL_OPTIONS_INIT");
  refused([](Options& options) { options.device = "tpu"; }, "unknown device 'tpu'");
  refused([](Options& options) { options.device = "cuda:x"; }, "unknown device");
  refused([](Options& options) { options.backend = "gloo"; }, "'gloo'");
  refused([](Options& options) { options.backend = "vendor"; }, "the device is cpu");
  refused([](Options& options) { options.library = "libnccl.so.2"; }, "for the vendor back end");
  refused([](Options& options) { options.host_memory = 1; }, "needs a library");
  refused([](Options& options) { options.timeout = -1; }, "`timeout`");
  refused([](Options& options) { options.rank = options.size = 2; }, "rank 2 of 2");
  refused([](Options& options) { options.size = 2; }, "set the `id` option");
  refused([](Options&) { setenv("ANYCCL_TIMEOUT", "10m", 1); }, "ANYCCL_TIMEOUT is '10m'");
  refused([](Options&) { setenv("ANYCCL_SHM_TUNING", "peace=1", 1); }, "'peace=1'");
  refused([](Options&) { setenv("ANYCCL_SINGLE_COPY", "maybe", 1); }, "ANYCCL_SINGLE_COPY");
  refused([](Options&) { setenv("ANYCCL_CPU_KERNELS", "mmx", 1); }, "ANYCCL_CPU_KERNELS");
  refused(
      [](Options& options) {
        options.device = "gpu";
        setenv("ANYCCL_BACKEND", "shm", 1);
      },
      "ANYCCL_BACKEND asks for shm, which runs on the CPU");
}

}  // namespace
}  // namespace anyccl::test
