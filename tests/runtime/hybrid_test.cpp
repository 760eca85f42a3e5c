// How the hybrid back end chooses between the vendor's library and anyccl's own kernels.
#include <filesystem>

#include "base/files.hpp"
#include "support/fakes/gpu.hpp"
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
  std::string cache() const { return cache_.path(); }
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

  static bool a_small_sum_goes_direct(Communicator& comm) {
    const Buffer<float> data = comm.alloc<float>(256);
    return goes_direct<float>(comm, data);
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
        {"anyccl-tuning 2\nsettings bloks=3\n", ".txt:2: "},
        {"anyccl-tuning 3\n", "it has format 3"},
        {"", "expected `anyccl-tuning 2`"}}) {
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
    const Buffer<float> data = comm.alloc<float>(256);
    EXPECT_EQ(goes_direct<float>(comm, data), direct_won) << report;
    EXPECT_EQ(goes_direct<float>(later, data), direct_won) << report;
  });
  EXPECT_THAT(base::read_file(table_path()).value_or(""),
              HasSubstr("anyccl-tuning 2\n# 2 ranks on 2 x Fake NVIDIA GPU"));
}

TEST_F(Hybrid, TheVariableAsksForFixedBitsToo) {
  run_ranks(2, [&](int rank) {
    const Options options = options_for(rank);
    setenv("ANYCCL_DETERMINISTIC", "1", 1);
    Communicator comm(options);
    EXPECT_TRUE(a_small_sum_goes_direct(comm));
    setenv("ANYCCL_DETERMINISTIC", "yes", 1);
    EXPECT_THAT(error_of([&] { LocalRanks alone(1); }), fails_with(ANYCCL_INVALID_ARGUMENT, {"expected 0 or 1"}));
  });
}

TEST_F(Hybrid, TheFirstCommunicatorMeasuresAndLaterOnesDoNot) {
  for (const bool is_first : {true, false}) {
    run_ranks(2, [&](int rank) {
      const Options options = options_for(rank);
      unsetenv("ANYCCL_AUTOTUNE");
      Communicator comm(options);
      EXPECT_EQ(vendor_calls("ncclReduceScatter") != 0, is_first);
      a_small_sum_goes_direct(comm);
    });
    EXPECT_THAT(base::read_file(table_path()).value_or(""), HasSubstr("# Where direct is faster"));
  }
}

TEST_F(Hybrid, NothingIsMeasuredUnaskedOnPcieOrOnAmd) {
  for (const char* platform : {"nccl", "rccl"}) {
    const Platform chosen = platform_named(platform);
    run_ranks(2, [&](int rank) {
      Options options = chosen.set_up(rank);
      options.backend = "auto";
      setenv("ANYCCL_CACHE_DIR", cache().c_str(), 1);
      unsetenv("ANYCCL_AUTOTUNE");
      if (chosen.name == "nccl") setenv("FAKE_GPU_LINKS", "pcie", 1);
      EXPECT_STREQ(Communicator(options).backend(), "vendor");
    });
    EXPECT_TRUE(std::filesystem::is_empty(cache()));
  }
}

TEST_F(Hybrid, AFailedTestMeansVendorAndOnlyAWrongResultIsFinal) {
  for (const auto& [variable, value, outcome] : {std::tuple{"FAKE_GPU_PEER_ERROR", "217", "\nfailed "},
                                                 {"FAKE_GPU_CORRUPT", "1", "\nrefused "},
                                                 {"FAKE_GPU_CORRUPT", "-1", "\nrefused "}}) {
    run_ranks(2, [&, variable = variable, value = value](int rank) {
      const Options options = options_for(rank);
      unsetenv("ANYCCL_AUTOTUNE");
      setenv(variable, value, 1);
      Communicator comm(options);
      EXPECT_STREQ(comm.backend(), "vendor");
      EXPECT_FALSE(a_small_sum_goes_direct(comm));
    });
    EXPECT_THAT(base::read_file(table_path()).value_or(""), HasSubstr(outcome));
  }
  run_ranks(2, [&](int rank) {
    EXPECT_THAT(error_of([&] { Communicator comm(options_for(rank, "hybrid")); }),
                fails_with(ANYCCL_UNAVAILABLE, {"differ in the result", "delete"}));
  });
}

TEST_F(Hybrid, AnErrorOfTheLibraryInTheMeasurementEndsOnlyTheFirstJob) {
  for (const bool is_first : {true, false}) {
    run_ranks(2, [&](int rank) {
      const Options options = options_for(rank);
      unsetenv("ANYCCL_AUTOTUNE");
      setenv("FAKE_NCCL_FAIL", "ncclSend:2", 1);
      EXPECT_THAT(error_of([&] { Communicator comm(options); }),
                  is_first ? fails_with(ANYCCL_SYSTEM_ERROR, {"ANYCCL_AUTOTUNE=0"}) : fails_with(ANYCCL_OK));
    });
  }
}

TEST_F(Hybrid, AGroupDoesNotWaitForTheWorkspace) {
  store("anyccl-tuning 2\nall_reduce ordinary 0 any\n");
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    Communicator other(options_for(rank));
    const Stream stream = other.stream();
    const Buffer<float> data = upload(comm, std::vector<float>(4, 1));
    const Buffer<float> message = other.alloc<float>(4);
    if (rank == 0) {
      group([&] {
        other.send(message, 1, stream);
        comm.all_reduce(data);
      });
    } else {
      other.recv(message, 0, stream);
      other.wait(stream);
      comm.all_reduce(data);
    }
    EXPECT_THAT(download(comm, data), Each(2));
    EXPECT_TRUE(a_small_sum_goes_direct(comm));
  });
}

TEST_F(Hybrid, CollectivesKeepTheirOrderInAGroupThatOnlyOneRankMakes) {
  store("anyccl-tuning 2\nall_reduce ordinary 0 any float32_sum\n");
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    EXPECT_TRUE(a_small_sum_goes_direct(comm));
    const Buffer<float> floats = upload(comm, std::vector<float>(4, 1));
    const Buffer<int> integers = upload(comm, std::vector(4, 1));
    const auto calls = [&] {
      for (size_t at = 0; at < 4; at += 2) {
        comm.all_reduce(std::span(integers).subspan(at, 2));
        comm.all_reduce(std::span(floats).subspan(at, 2));
      }
    };
    rank == 0 ? group(calls) : calls();
    EXPECT_THAT(download(comm, floats), Each(2));
    EXPECT_THAT(download(comm, integers), Each(2));
  });
}

TEST_F(Hybrid, ByDefaultAHeapIsSymmetricOnlyIfItSaysSo) {
  store("anyccl-tuning 2\nall_reduce symmetric 0 any\n");
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    SymmetricHeap plain(comm, 8192);
    EXPECT_FALSE(goes_direct(comm, plain.alloc<float>(2048).subspan(rank == 0 ? 0 : 1024, 1024)));
    HeapOptions options;
    options.symmetric_calls = 1;
    SymmetricHeap symmetric(comm, 8192, options);
    EXPECT_TRUE(goes_direct(comm, symmetric.alloc<float>(2048)));
  });
}

TEST_F(Hybrid, TheRouteDependsOnElementsAndRegistration) {
  store("anyccl-tuning 2\nall_reduce ordinary 0 any float32_sum\nall_reduce registered 0 any other\n");
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    const Buffer<float> floats = comm.alloc<float>(100);
    const Buffer<int> integers = comm.alloc<int>(100);
    EXPECT_TRUE(goes_direct<float>(comm, floats));
    EXPECT_FALSE(goes_direct<int>(comm, integers));
    check(anyccl_register(comm.get(), floats.data(), 400));
    check(anyccl_register(comm.get(), integers.data(), 400));
    EXPECT_FALSE(goes_direct<float>(comm, floats));
    EXPECT_TRUE(goes_direct<int>(comm, integers));
  });
}

TEST_F(Hybrid, OurKernelsTakeMemoryAtTheirFirstCallOutsideACapture) {
  store("anyccl-tuning 2\nall_reduce ordinary 0 1024\n");
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    const auto live_blocks = symbol_in<const fake::GpuHooks*()>("libcuda.so.1", "fake_cuda_hooks")()->live_blocks;
    const Buffer<float> buffer = comm.alloc<float>(256);
    const std::span<float> data(buffer);
    const Stream stream = comm.stream();
    const size_t blocks = live_blocks();
    EXPECT_FALSE(goes_direct(comm, data));
    const Graph graph = comm.capture(stream, [&] { comm.all_reduce(data.first(4), ANYCCL_SUM, stream); });
    EXPECT_EQ(live_blocks(), blocks);
    EXPECT_TRUE(goes_direct(comm, data.first(4)));
    EXPECT_GT(live_blocks(), blocks);
    graph.launch(stream);
    EXPECT_THAT(download(comm, data.first(4), stream), Each(4));
  });
}

TEST_F(Hybrid, WithoutMemoryForOurKernelsTheLibraryTakesTheCall) {
  store("anyccl-tuning 2\nall_reduce ordinary 0 any\n");
  run_ranks(2, [&](int rank) {
    Communicator comm(options_for(rank));
    const Buffer<float> data = comm.alloc<float>(256);
    if (rank == 1) setenv("FAKE_GPU_FULL", "1", 1);
    for (int call = 0; call < 2; ++call) EXPECT_FALSE(goes_direct<float>(comm, data));
  });
}

TEST_F(Hybrid, MessagesKeepTheRouteOfTheFirstOne) {
  store("anyccl-tuning 2\nall_reduce ordinary 0 any\nmessages\n");
  for (const bool sends_first : {false, true}) {
    run_ranks(2, [&](int rank) {
      Communicator comm(options_for(rank));
      const Buffer<float> data = comm.alloc<float>(256);
      const auto send = [&] { rank == 0 ? comm.send(data, 1) : comm.recv(data, 0); };
      if (sends_first) send();
      EXPECT_TRUE(goes_direct<float>(comm, data));
      send();
      comm.wait();
      EXPECT_EQ(vendor_calls(rank == 0 ? "ncclSend" : "ncclRecv"), sends_first ? 2 : 0);
    });
  }
}

}  // namespace
}  // namespace anyccl::test
