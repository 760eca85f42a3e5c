// How the hybrid back end chooses between the vendor's library and anyccl's own kernels.
#include <filesystem>

#include "base/files.hpp"
#include "support/platform.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr const char* kTableName = "2-ranks-2-fake-nvidia-gpu-nccl-2.28.9-nvlink.txt";
constexpr const char* kNameWithoutLinks = "2-ranks-2-fake-nvidia-gpu-nccl-2.28.9.txt";

class Hybrid : public testing::Test {
 protected:
  std::string table_path() const { return cache_.path() + "/tuning/" + kTableName; }
  static std::string stored_table() {
    return *base::read_file(std::string(STORED_FORMATS "/tuning-1/") + kNameWithoutLinks);
  }

  void store(const std::string& text, const char* name = kTableName) const {
    std::filesystem::create_directories(cache_.path() + "/tuning");
    base::replace_file(cache_.path() + "/tuning/" + name, text);
  }

  // Only rank 0 has the cache.
  Options options_for(int rank, const char* backend = "auto") const {
    Options options = platform_.set_up(rank);
    options.backend = backend;
    options.deterministic = 0;
    setenv("ANYCCL_CACHE_DIR", rank == 0 ? cache_.path().c_str() : "/nonexistent", 1);
    setenv("ANYCCL_DIRECT_TUNING", "box=65536,staging=65536,symmetric_from=1024", 1);
    return options;
  }

  static int vendor_calls(const char* function) {
    return symbol_in<int(const char*)>(fake_path("nccl-22809"), "fake_times_called")(function);
  }

  template <class T>
  static bool goes_direct(Communicator& comm, std::span<T> data) {
    const int before = vendor_calls("ncclAllReduce");
    const std::vector<T> ones(data.size(), 1);
    comm.copy(data, ones);
    comm.all_reduce(data);
    EXPECT_THAT(download(comm, data), Each(comm.size()));
    return vendor_calls("ncclAllReduce") == before;
  }

  // Returns the back end that is chosen for GPU `first` and the next.
  std::string backend_on(int rank, int first) const {
    const std::string device = "cuda:" + std::to_string(first + rank);
    Options options = options_for(rank);
    options.device = device.c_str();
    return Communicator(options).backend();
  }

  void expect_the_stored_table_is_followed() const {
    run_ranks(2, [&](int rank) {
      Communicator comm(options_for(rank));
      ASSERT_STREQ(comm.backend(), "hybrid");
      const Buffer<float> buffer = comm.alloc<float>(2048);
      const std::span<float> ordinary(buffer);
      SymmetricHeap heap(comm, 8192);
      const std::span<float> symmetric = heap.alloc<float>(2048);
      EXPECT_TRUE(goes_direct(comm, ordinary.first(511)));
      EXPECT_FALSE(goes_direct(comm, ordinary.first(512)));
      EXPECT_FALSE(goes_direct(comm, symmetric.first(1023)));
      EXPECT_TRUE(goes_direct(comm, symmetric));
      comm.all_gather(ordinary.first(256), ordinary.subspan(256, 512));
      EXPECT_EQ(vendor_calls("ncclAllGather"), 0);
      comm.wait();
    });
  }

 private:
  const TemporaryFolder cache_;
  const Platform platform_ = platform_named("hybrid");
};

TEST_F(Hybrid, WithoutAMeasurementTheDefaultIsVendor) {
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    EXPECT_STREQ(comm.backend(), "vendor");
    EXPECT_THAT(error_of([&] { comm.tune(); }), fails_with(ANYCCL_UNSUPPORTED, {"hybrid"}));
  });
}

TEST_F(Hybrid, AllRanksFollowTheFirstRanksTable) {
  store(stored_table());
  expect_the_stored_table_is_followed();
}

TEST_F(Hybrid, ATableHoldsOnlyForTheLinksOnWhichItWasMeasured) {
  store(stored_table());
  run_ranks(2, [&](int rank) {
    setenv("FAKE_GPU_LINKS", "pairs", 1);
    EXPECT_EQ(backend_on(rank, 2), "hybrid");
    EXPECT_EQ(backend_on(rank, 1), "vendor");
  });
}

TEST_F(Hybrid, ATableThatNamesNoLinksHoldsWhereAllChoicesOfGpusAreAlike) {
  store(stored_table(), kNameWithoutLinks);
  expect_the_stored_table_is_followed();
  run_ranks(2, [&](int rank) {
    setenv("FAKE_GPU_COUNT", "2", 1);
    setenv("FAKE_NVML_COUNT", "4", 1);
    setenv("FAKE_GPU_LINKS", "pcie", 1);
    EXPECT_EQ(backend_on(rank, 0), "hybrid");
    setenv("FAKE_GPU_LINKS", "pairs", 1);
    EXPECT_EQ(backend_on(rank, 0), "vendor");
  });
}

TEST_F(Hybrid, ATableReadsTheSameHoweverItWasSaved) {
  std::string edited = "\xef\xbb\xbf\n";
  for (const char c : stored_table()) edited += c == '\n' ? " \r\n" : c == ' ' ? "\t " : std::string(1, c);
  store(edited.substr(0, edited.size() - 2));
  expect_the_stored_table_is_followed();
}

TEST_F(Hybrid, ABadTableIsNamedOnAllRanks) {
  for (const auto& [text, complaint] :
       {std::pair{"anyccl-tuning 1\n\nall_reduce ordinary 9\n", ".txt:3: expected COLLECTIVE"},
        {"anyccl-tuning 2\n", "it has format 2"},
        {"", "expected `anyccl-tuning 1`"}}) {
    store(text);
    run_ranks(2, [&, complaint = complaint](int rank) {
      EXPECT_THAT(error_of([&] { Communicator comm(options_for(rank)); }),
                  fails_with(ANYCCL_INVALID_ARGUMENT, {kTableName, complaint}));
    });
  }
}

TEST_F(Hybrid, OneRankThatAsksForVendorDecidesAndSoDoesMissingPeerAccess) {
  store(stored_table());
  run_ranks(2, [&](int rank) {
    EXPECT_STREQ(Communicator(options_for(rank, rank == 1 ? "vendor" : "auto")).backend(), "vendor");
    setenv("FAKE_GPU_PEER_ERROR", "217", 1);
    EXPECT_STREQ(Communicator(options_for(rank)).backend(), "vendor");
    EXPECT_THAT(error_of([&] { Communicator comm(options_for(rank, "hybrid")); }),
                fails_with(ANYCCL_SYSTEM_ERROR, {"peer access"}));
  });
}

TEST_F(Hybrid, DeterministicSendsFloatsToOurKernelsAlsoAfterASplit) {
  run_ranks(3, [&](int rank) {
    Options options = options_for(rank);
    options.deterministic = 1;
    Communicator whole(options);
    Communicator comm = *whole.split(0);
    const Buffer<float> floats = comm.alloc<float>(100);
    const Buffer<int> integers = comm.alloc<int>(100);
    EXPECT_TRUE(goes_direct<float>(comm, floats));
    EXPECT_FALSE(goes_direct<int>(comm, integers));
    group([&] {
      comm.all_reduce(integers);
      comm.all_reduce(floats);
    });
    EXPECT_THAT(download(comm, floats), Each(9));
    EXPECT_THAT(download(comm, integers), Each(9));
  });
}

// The table sends 1 KiB to `direct` from an ordinary buffer, but to `vendor` from a symmetric one.
TEST_F(Hybrid, RanksThatTakeDifferentRoutesAreTold) {
  store(stored_table());
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    const Buffer<float> ordinary = comm.alloc<float>(256);
    SymmetricHeap heap(comm, 1024);
    {
      const Communicator all_have_a_heap;
    }
    const Error error = error_of([&] {
      comm.all_reduce(rank == 0 ? std::span(ordinary) : heap.alloc<float>(256));
      comm.wait();
    });
    EXPECT_THAT(error, fails_with(ANYCCL_MISMATCH, {"op=sum) through direct but rank 1", "op=sum) through vendor"}));
  });
}

TEST_F(Hybrid, TuningStoresWhatItFoundAndLaterCommunicatorsUseIt) {
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank, "hybrid"));
    const std::string report = comm.tune(1024);
    const bool direct_won = report[report.find("\"choice\":") + 10] == 'd';
    Communicator later(options_for(rank));
    ASSERT_STREQ(later.backend(), "hybrid");
    const Buffer<float> data = comm.alloc<float>(256);
    EXPECT_EQ(goes_direct<float>(comm, data), direct_won) << report;
    EXPECT_EQ(goes_direct<float>(later, data), direct_won) << report;
  });
  EXPECT_THAT(base::read_file(table_path()).value_or(""),
              HasSubstr("anyccl-tuning 1\n# 2 ranks on 2 x Fake NVIDIA GPU"));
}

}  // namespace
}  // namespace anyccl::test
