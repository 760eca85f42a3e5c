// Tests the device API on the host provider. With ANYCCL_TEST_GPU=1 it tests the other providers instead, and
// ANYCCL_TEST_MODULES names the folder in which scripts/test-on-gpu has built the kernels.
#include <csignal>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "device/fake_network.hpp"
#include "device/kernels.hpp"
#include "support/numbers.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr int kRanks = 3;
constexpr size_t kDataBytes = 1 << 17;

struct Provider {
  std::string name;
  const char* provider;
  Platform platform;
  bool network = false;  // Use the network path, which is forced on a GPU and faked on the host.
};

// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(const Provider& provider, std::ostream* stream) { *stream << provider.name; }

std::vector<Provider> providers() {
  if (!base::environment("ANYCCL_TEST_GPU")) {
    return {{"host_threads", "host", platform_named("shm_threads")},
            {"host", "host", platform_named("shm")},
            {"host_network", "host", platform_named("shm"), true}};
  }
  const Platform processes{.name = "", .device = "cuda", .backend = "direct", .tuning = "streams=0"};
  Platform threads = processes;
  threads.threads = true;
  return {{"gpu_ipc_threads", "ipc", threads},
          {"gpu_ipc", "ipc", processes},
          {"gpu_nccl", "nccl", {.name = "", .device = "cuda", .threads = true}},
          {"gpu_nvshmem", "nvshmem", processes},
          {"gpu_nvshmem_network", "nvshmem", processes, true}};
}

struct Kernel {
  const char* name;
  void (*on_host)(Job);
};
#define KERNEL(name) \
  Kernel { #name, name }

// One rank's heap, and the means to launch kernels on it.
class Bench {
 public:
  Bench(const Provider& provider, Communicator& communicator)
      : comm(communicator),
        stream(comm.stream()),
        provider_(provider),
        module_(load_module()),
        heap_(comm, kDataBytes, options()),
        data(heap_.alloc<std::byte>(kDataBytes)) {
    if (module_ == nullptr) return;
    heap_.prepare_module(module_);
    line_up();
  }

  const SymmetricHeap& heap() const { return heap_; }
  int lsa_size() const { return !provider_.network ? kRanks : module_ != nullptr || comm.rank() == 2 ? 1 : 2; }
  int lsa_first() const { return !provider_.network ? 0 : lsa_size() == 1 ? comm.rank() : 0; }

  void launch(Kernel kernel, unsigned blocks, Job job = {}, void* on = nullptr) {
    if (on == nullptr) on = stream;
    job.data = reinterpret_cast<char*>(data.data());
    job.context = heap_.context(on);
    if (module_ == nullptr) {
      device::Context split;
      if (provider_.network) job.context = &(split = behind_a_fake_network(job.context));
      return device::launch_on_host(blocks, 3, [&] { kernel.on_host(job); });
    }
    void* function = nullptr;
    ASSERT_EQ(
        symbol_in<int(void**, void*, const char*)>(kDriver, "cuModuleGetFunction")(&function, module_, kernel.name), 0);
    heap_.check_grid(function, blocks, 128);
    void* parameter = &job;
    using Launch =
        int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
    ASSERT_EQ(
        symbol_in<Launch>(kDriver, "cuLaunchKernel")(function, blocks, 1, 1, 32, 2, 2, 0, on, &parameter, nullptr), 0);
  }

  void write(const std::vector<std::byte>& bytes) {
    comm.copy(data.first(bytes.size()), bytes, stream);
    comm.wait(stream);
  }
  void clear() {
    write(std::vector<std::byte>(kDataBytes));
    line_up();
  }
  std::vector<std::byte> bytes() { return download(comm, data, stream); }
  std::vector<uint64_t> words(size_t count) {
    return download(comm, std::span(reinterpret_cast<uint64_t*>(data.data()), count), stream);
  }

  void line_up() {
    comm.barrier(stream);
    comm.wait(stream);
  }

  Communicator& comm;
  Stream stream;

 private:
  static constexpr const char* kDriver = "libcuda.so.1";

  HeapOptions options() const {
    HeapOptions options;
    options.provider = provider_.provider;
    options.force_network = provider_.network && module_ != nullptr ? 1 : 0;
    return options;
  }

  void* load_module() const {
    if (!provider_.platform.on_gpu()) return nullptr;
    const std::string path = base::environment("ANYCCL_TEST_MODULES").value_or("") +
                             (provider_.provider == std::string("nvshmem") ? "/nvshmem.cubin" : "/plain.cubin");
    void* module = nullptr;
    if (symbol_in<int(void**, const char*)>(kDriver, "cuModuleLoad")(&module, path.c_str()) != 0)
      throw Error(ANYCCL_UNAVAILABLE, "cannot load " + path);
    return module;
  }

  const Provider& provider_;
  void* module_;
  SymmetricHeap heap_;

 public:
  std::span<std::byte> data;
};

std::vector<std::byte> pattern(int rank, size_t bytes) {
  std::vector<std::byte> data(bytes);
  for (size_t i = 0; i < bytes; ++i) data[i] = static_cast<std::byte>(base::mix(static_cast<uint64_t>(rank), i));
  return data;
}

void check_ranks_and_pointers(Bench& bench) {
  bench.launch(KERNEL(ranks_kernel), 1);
  const int rank = bench.comm.rank();
  const auto reaches = [&](int peer) {
    return peer >= bench.lsa_first() && peer < bench.lsa_first() + bench.lsa_size();
  };
  const int previous = (rank + kRanks - 1) % kRanks;
  EXPECT_THAT(bench.words(9), ElementsAre(rank, kRanks, rank - bench.lsa_first(), bench.lsa_size(), bench.lsa_first(),
                                          reaches((rank + 1) % kRanks), bench.heap().facts().has_multicast,
                                          reaches(previous) ? 77 : 0, reaches(previous) ? 100 + previous : 0));
}

void check_put_and_get(Bench& bench) {
  constexpr size_t kBlocks = 2;
  constexpr size_t kBytes = 3 * kBlocks * kRingSlot;
  const int rank = bench.comm.rank();
  for (const auto& [bytes, offset] : {std::pair{0U, 0}, {1U, 0}, {8000U, 0}, {4099U, 0}, {1001U, 4}, {777U, 3}}) {
    std::vector<std::byte> expected = pattern(rank, kBytes);
    bench.write(expected);
    bench.launch(KERNEL(ring_kernel), kBlocks, {.bytes = bytes, .choice = offset});
    for (size_t block = 0; block < kBlocks; ++block) {
      const size_t source = 3 * block * kRingSlot + static_cast<size_t>(offset);
      std::copy_n(&pattern((rank + kRanks - 1) % kRanks, kBytes)[source], bytes, &expected[source + kRingSlot]);
      std::copy_n(&pattern((rank + 1) % kRanks, kBytes)[source], bytes, &expected[source + 2 * kRingSlot]);
    }
    EXPECT_TRUE(std::ranges::equal(std::span<const std::byte>(bench.bytes()).first(kBytes), expected)) << bytes;
  }
}

void check_atomics(Bench& bench) {
  bench.launch(KERNEL(atomics_kernel), 2);
  constexpr uint64_t kCallers = kRanks * 2 * 3;
  const std::vector<uint64_t> words = bench.words(8);
  if (bench.comm.rank() == 0) {
    EXPECT_THAT(std::span(words).first(4), ElementsAre(kCallers << 32, uint32_t{0} - uint32_t{kCallers}, 1, 9));
  }
  // Each old value came back exactly once.
  bench.comm.all_reduce(Output(bench.data.data() + 32, 4, ANYCCL_U64), ANYCCL_SUM, bench.stream);
  constexpr uint64_t kAllCounts = kCallers * (kCallers - 1) / 2;
  const std::vector<uint64_t> sums = bench.words(8);
  EXPECT_THAT(std::span(sums).last(4), ElementsAre(kAllCounts, kAllCounts, kCallers - 1, 1));
}

void check_comparisons(Bench& bench) {
  bench.launch(KERNEL(compare_kernel), 1);
  const std::vector<uint64_t> words = bench.words(14);
  EXPECT_THAT(std::span(words).last(6), ElementsAre(10, 11, 12, 13, 14, 15));
}

void check_barriers(Bench& bench) {
  bench.launch(KERNEL(barrier_kernel), 2, {.rounds = 24});
  const std::vector<uint64_t> words = bench.words(8);
  EXPECT_THAT((std::array{words[2], words[6]}), Each(24));
  EXPECT_THAT((std::array{words[3], words[7]}), Each(48));
}

std::vector<std::byte> folded(int first_rank, int ranks, size_t offset, size_t count, anyccl_dtype dtype,
                              anyccl_op op) {
  std::vector<std::vector<std::byte>> inputs;
  inputs.reserve(static_cast<size_t>(ranks));
  for (int rank = first_rank; rank < first_rank + ranks; ++rank)
    inputs.push_back(pattern(rank, offset + count * width_of(dtype)));
  std::vector<std::byte> result(count * width_of(dtype));
  std::vector<uint64_t> column(inputs.size());
  for (size_t i = 0; i < count; ++i) {
    for (size_t rank = 0; rank < inputs.size(); ++rank) column[rank] = load_bits(&inputs[rank][offset], i, dtype);
    store_bits(result.data(), i, dtype, reference_fold(dtype, op, column));
  }
  return result;
}

void check_multicast(Bench& bench) {
  constexpr size_t kBytes = 320;
  for (const anyccl_dtype dtype : {ANYCCL_F32, ANYCCL_BF16, ANYCCL_F16}) {
    // The hardware sums in an order of its own, so these are small whole numbers.
    const auto value = [](int rank, size_t i) {
      return static_cast<double>(base::mix(static_cast<uint64_t>(rank), i) % 32);
    };
    const size_t count = kBytes / width_of(dtype);
    std::vector<std::byte> input(kBytes);
    for (size_t i = 0; i < count; ++i)
      store_bits(input.data(), i, dtype, encode_float(dtype, value(bench.comm.rank(), i)));
    bench.write(input);
    bench.launch(KERNEL(multicast_kernel), 1, {.bytes = kBytes, .dtype = dtype});
    const std::vector<std::byte> result = bench.bytes();
    for (size_t i = 0; i < 2 * count; ++i) {
      double sum = 0;
      for (int member = 0; member < bench.lsa_size(); ++member) sum += value(bench.lsa_first() + member, i % count);
      ASSERT_EQ(decode_float(dtype, load_bits(result.data(), count + i, dtype)), sum) << i;
    }
  }
}

void check_all_reduce(Bench& bench) {
  constexpr size_t kSlot = 2048;
  for (int index = ANYCCL_I8; index <= ANYCCL_F8E5M2; ++index) {
    const auto dtype = static_cast<anyccl_dtype>(index);
    for (const anyccl_op op : {ANYCCL_SUM, static_cast<anyccl_op>(1 + index % 4)}) {
      const uint32_t count = op == ANYCCL_SUM ? 203 : 5;
      const size_t offset = static_cast<size_t>(index % 2) * width_of(dtype);
      std::vector<std::byte> expected = pattern(bench.comm.rank(), 2 * kSlot);
      bench.write(expected);
      bench.launch(KERNEL(all_reduce_kernel), 2,
                   {.bytes = kSlot, .rounds = count, .choice = static_cast<int32_t>(offset), .dtype = dtype, .op = op});
      for (const size_t at : {offset, kSlot + offset})
        std::ranges::copy(folded(0, kRanks, at, count, dtype, op), &expected[at]);
      EXPECT_TRUE(std::ranges::equal(std::span<const std::byte>(bench.bytes()).first(2 * kSlot), expected))
          << anyccl_dtype_name(dtype) << " " << anyccl_op_name(op);
    }
  }
}

class Primitives : public testing::TestWithParam<Provider> {
 protected:
  static void on_each_rank(const std::function<void(Bench&)>& body) {
    GetParam().platform.run(kRanks, [&](Communicator& comm) {
      Bench bench(GetParam(), comm);
      body(bench);
    });
  }

  // Rank 0 runs a kernel that fails, while the others do nothing until they hear of that.
  static void expect_failure(Failing what, anyccl_status status, const std::vector<std::string>& phrases,
                             const std::vector<int>& blamed) {
    const Shared<std::atomic<int>> ready;
    on_each_rank([&](Bench& bench) {
      ++*ready;
      if (bench.comm.rank() == 0) {
        ASSERT_TRUE(eventually([&] { return ready->load() == kRanks; }));
        bench.comm.set_timeout(0.3);
        bench.launch(KERNEL(failing_kernel), 1, {.choice = what});
      } else {
        ASSERT_TRUE(eventually([&] { return anyccl_comm_status(bench.comm.get()) != ANYCCL_OK; }));
      }
      const Error error = error_of([&] { bench.comm.wait(bench.stream); });
      EXPECT_THAT(error, fails_with(status, phrases));
      EXPECT_EQ(error.ranks(), blamed);
      if (bench.comm.rank() == 0 && bench.stream == nullptr) {
        EXPECT_EQ(bench.data[0], std::byte{1});
      }
    });
  }
};

// These checks share one job, because starting a job on a real GPU takes seconds.
TEST_P(Primitives, AllWork) {
  on_each_rank([](Bench& bench) {
    for (const auto step : {check_barriers, check_put_and_get, check_ranks_and_pointers, check_atomics,
                            check_comparisons, check_multicast, check_all_reduce}) {
      bench.clear();
      step(bench);
      bench.line_up();
    }
  });
}

TEST_P(Primitives, StreamsHaveTheirOwnFlagsAndGraphsReplay) {
  on_each_rank([](Bench& bench) {
    const bool on_gpu = bench.stream != nullptr;
    const Stream own = bench.comm.stream();
    int stand_in = 0;
    void* const other = on_gpu ? static_cast<void*>(own) : &stand_in;
    const auto launch_other = [&] { bench.launch(KERNEL(count_kernel), 1, {.choice = 1}, other); };
    const Graph graph = on_gpu ? bench.comm.capture(other, launch_other) : Graph(nullptr);
    bench.line_up();
    for (int i = 0; i < 7; ++i) {
      on_gpu ? graph.launch(other) : launch_other();
      if (i < 4) bench.launch(KERNEL(count_kernel), 1, {.choice = 0});
    }
    bench.comm.wait(own);
    EXPECT_THAT(bench.words(2), ElementsAre(4, 7));
    bench.line_up();
  });
}

TEST_P(Primitives, ARankThatNeverSignalsIsNamed) {
  expect_failure(kWaitForRank1, ANYCCL_TIMEOUT, {"rank 0 timed out after 0.3 s", "signal 3", "waiting for rank 1"},
                 {1});
}

TEST_P(Primitives, RanksThatNeverArriveAreNamed) {
  expect_failure(kBarrier, ANYCCL_TIMEOUT, {"barrier 7", "waiting for ranks 1"}, {1, 2});
}

class KernelErrors : public Primitives {};

TEST_P(KernelErrors, AWaitForAnyRankSaysSo) {
  expect_failure(kWaitForAnyone, ANYCCL_TIMEOUT, {"signal 3", "does not say from which rank"}, {});
}

TEST_P(KernelErrors, MisuseIsReported) {
  expect_failure(kBadRank, ANYCCL_ABORTED, {"a kernel of rank 0 named rank -5, but there are 3"}, {0});
  expect_failure(kBadSignal, ANYCCL_ABORTED, {"used signal 1024, but the heap has 1024"}, {0});
  expect_failure(kBadBarrier, ANYCCL_ABORTED, {"used barrier 1024"}, {0});
  expect_failure(kBadAddress, ANYCCL_ABORTED, {"does not lie in the heap"}, {0});
  expect_failure(kBadLength, ANYCCL_ABORTED, {"does not lie in the heap"}, {0});
}

TEST_P(KernelErrors, AnAbortEndsAWaitingKernel) {
  const Shared<std::atomic<int>> ready;
  on_each_rank([&](Bench& bench) {
    ++*ready;
    if (bench.comm.rank() == 2) {
      ASSERT_TRUE(eventually([&] { return ready->load() == kRanks; }));
      std::this_thread::sleep_for(50ms);
      bench.comm.abort();
    } else {
      bench.launch(KERNEL(failing_kernel), 1, {.choice = kBarrier});
    }
    EXPECT_THAT(error_of([&] { bench.comm.wait(bench.stream); }), fails_with(ANYCCL_ABORTED, {"rank 2"}));
  });
}

TEST(KernelFaults, AKilledRankIsNamedLongBeforeTheDeadline) {
  const Provider provider = providers()[1];
  run_ranks(kRanks,
            [&](int rank) {
              Communicator comm(provider.platform.set_up(rank));
              Bench bench(provider, comm);
              bench.line_up();
              if (rank == 1) raise(SIGKILL);
              bench.launch(KERNEL(failing_kernel), 1, {.choice = kWaitForRank1});
              EXPECT_THAT(error_of([&] { comm.wait(bench.stream); }),
                          fails_with(ANYCCL_PEER_LOST, {"lost rank 1", "waited in a kernel"}));
            },
            {1});
}

INSTANTIATE_TEST_SUITE_P(, Primitives, testing::ValuesIn(providers()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, KernelErrors, testing::Values(providers()[0]), testing::PrintToStringParamName());

}  // namespace
}  // namespace anyccl::test
