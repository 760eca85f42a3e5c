#include "support/platform.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "support/cpus.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

// With these settings, small messages take every path that large ones normally do, and are cut into many pieces.
constexpr const char* kTinyStaged =
    "piece=512,sliced_from=200,direct_from=never,streaming_from=700,one_way_streaming_from=700,string_copy_from=100";
constexpr const char* kTinyZeroCopy =
    "piece=512,direct_piece=320,sliced_from=200,direct_from=1,single_copy_from=1,"
    "single_copy_send_from=1,streaming_from=700";
constexpr const char* kTinySpread =
    "piece=1024,direct_piece=1500,sliced_from=3000,direct_from=1,single_copy_from=4000,streaming_from=1500,"
    "threads_from=200";

constexpr const char* kTinyLl = "block_bytes=64,one_shot_to=300,packets_to=9000,box=32768,staging=8192";
constexpr const char* kTinyStages = "block_bytes=64,packets_to=0,one_shot_to=300,box=1024,staging=8192";
constexpr const char* kTinySymmetric = "block_bytes=64,symmetric_from=1,box=32768,staging=8192";
constexpr const char* kTinyRounds = "staging=2048,one_shot_to=300";

using Variable = std::pair<const char*, const char*>;
// The libraries set themselves up over sockets, whichever links the data then takes.
constexpr std::array<Variable, 5> kOneHost = {{{"NCCL_SOCKET_IFNAME", "lo"},
                                               {"NCCL_RAS_ENABLE", "0"},
                                               {"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo"},
                                               {"NVSHMEM_REMOTE_TRANSPORT", "none"},
                                               {"NVSHMEM_SYMMETRIC_SIZE", "256M"}}};
constexpr std::array<Variable, 3> kSharedGpu = {
    {{"NCCL_IB_DISABLE", "1"}, {"NVSHMEM_DISABLE_NCCL", "1"}, {"NVSHMEM_DISABLE_NVLS", "1"}}};
// From version 2.30 on, NCCL lets threads share a GPU. Their kernels must all run at once, and none may be loaded while
// another waits.
constexpr std::array<Variable, 7> kThreadsOnOneGpu = {{{"NCCL_MULTI_RANK_GPU_ENABLE", "1"},
                                                       {"NCCL_NVLS_ENABLE", "0"},
                                                       {"NCCL_RUNTIME_CONNECT", "0"},
                                                       {"NCCL_MAX_CTAS", "8"},
                                                       {"CUDA_MODULE_LOADING", "EAGER"},
                                                       {"CUDA_DEVICE_MAX_CONNECTIONS", "32"},
                                                       {"GPU_MAX_HW_QUEUES", "16"}}};
constexpr int kMostGpuRanks = 8;

// These settings keep the libraries off the links between GPUs, so they are only for ranks that outnumber those.
void prepare_to_share_gpus(int rank, bool threads) {
  // NCCL lets ranks share a GPU only if it takes them for different hosts.
  setenv("NCCL_HOSTID", base::concat("rank-", rank).c_str(), 1);
  for (const auto& [variable, value] : kSharedGpu) setenv(variable, value, 1);
  if (!threads) return;
  for (const auto& [variable, value] : kThreadsOnOneGpu) setenv(variable, value, 1);
}

// Adds the count that uses all the GPUs.
std::vector<int> with_all_gpus(std::vector<int> counts) {
  const int all = std::min(real_gpu_count(), kMostGpuRanks);
  if (std::ranges::count(counts, all) == 0) counts.push_back(all);
  return counts;
}

std::vector<Platform> known_direct_platforms() {
  return {
      {.name = "direct", .device = "cuda", .backend = "direct", .fake = "nccl-22809", .tuning = kTinyLl},
      {.name = "direct_threads",
       .device = "hip",
       .backend = "direct",
       .fake = "rccl-22803",
       .tuning = kTinyLl,
       .threads = true},
      {.name = "direct_staged_threads",
       .device = "cuda",
       .backend = "direct",
       .fake = "nccl-22809",
       .tuning = kTinyStages,
       .threads = true},
      {.name = "direct_symmetric_threads",
       .device = "cuda",
       .backend = "direct",
       .fake = "nccl-22809",
       .tuning = kTinySymmetric,
       .buffers = Buffers::symmetric,
       .threads = true},
  };
}

std::vector<Platform> known_platforms() {
  return {
      {.name = "shm"},
      {.name = "shm_staged", .tuning = kTinyStaged},
      {.name = "shm_single_copy", .tuning = kTinyZeroCopy},
      {.name = "shm_single_copy_refused", .tuning = kTinyZeroCopy, .refuses_single_copy = true},
      {.name = "shm_alloc", .tuning = kTinyZeroCopy, .buffers = Buffers::from_anyccl},
      {.name = "shm_mixed_buffers", .tuning = kTinyZeroCopy, .buffers = Buffers::mixed},
      {.name = "shm_threads", .threads = true},
      {.name = "shm_spread", .tuning = kTinySpread, .spreads = true},
      {.name = "shm_spread_alloc", .tuning = kTinySpread, .buffers = Buffers::from_anyccl, .spreads = true},
      {.name = "nccl_2_18", .device = "cuda", .fake = "nccl-21803"},
      {.name = "nccl", .device = "cuda", .fake = "nccl-22809"},
      {.name = "rccl_2_20", .device = "hip", .fake = "rccl-22005"},
      {.name = "rccl", .device = "hip", .fake = "rccl-22803"},
      {.name = "rccl_threads", .device = "hip", .fake = "rccl-22803", .threads = true},
      {.name = "host_library", .fake = "host-22703"},
      {.name = "hybrid", .device = "cuda", .backend = "hybrid", .fake = "nccl-22809", .tuning = kTinyLl},
      {.name = "ordered_hosts",
       .device = "cuda",
       .backend = "ordered",
       .fake = "nccl-22809",
       .tuning = kTinyRounds,
       .hosts = 2},
      {.name = "ordered_many", .device = "hip", .backend = "ordered", .fake = "rccl-22803", .tuning = kTinyRounds},
      {.name = "ordered_without_peer_access",
       .device = "cuda",
       .backend = "ordered",
       .fake = "nccl-21803",
       .tuning = "staging=2048",
       .refuses_peer_access = true},
  };
}

// Runs `body` on `size` ranks of the job, which are renumbered so that neighbouring ranks are on different hosts.
void run_on_launched_ranks(int size, const std::function<void(Communicator&)>& body) {
  Communicator world;
  ASSERT_STREQ(world.backend(), "mpi");
  ASSERT_LE(size, world.size());
  const int place = world.rank() % 2 == 0 ? world.rank() / 2 : world.size() - 1 - world.rank() / 2;
  std::optional<Communicator> part = world.split(place < size ? 0 : ANYCCL_NO_COLOR, place);
  if (part) body(*part);
  // After a failure this rank stops making calls, so it exits rather than leave the others waiting.
  if (testing::Test::HasFailure()) std::exit(1);
}

}  // namespace

int real_gpu_count() { return static_cast<int>(number_in("ANYCCL_TEST_GPU_COUNT", 1)); }

std::vector<Platform> unless_overridden(std::vector<Platform> platforms) {
  if (base::environment("ANYCCL_TEST_GPU")) return {{.name = "gpu", .device = "gpu"}};
  if (base::environment("ANYCCL_TEST_LAUNCHED")) return {{.name = "mpi", .launched = true}};
  return platforms;
}

std::vector<int> rank_counts(const Platform& platform) {
  if (platform.is_real_gpu()) return with_all_gpus({1, 2, 4});
  if (platform.launched) return {2, static_cast<int>(number_in("OMPI_COMM_WORLD_SIZE", 1))};
  if (platform.is_ordered()) {
    if (platform.hosts > 1) return {2, 5};
    return platform.refuses_peer_access ? std::vector{2, 3} : std::vector{9};
  }
  if (!platform.is_vendor()) return {1, 2, 3, 5, 8};
  // The vendor back end only passes calls on, so more rank counts would test the fake library's own arithmetic. The
  // oldest NCCL gets eight ranks too, because there anyccl builds the most collectives out of sends and receives.
  if (platform.name == "nccl_2_18") return {1, 3, 8};
  return {1, 3};
}

Options Platform::set_up(int rank, int size) const {
  const char* const of_kernels = is_ordered() ? "ANYCCL_ORDERED_TUNING" : "ANYCCL_DIRECT_TUNING";
  if (!tuning.empty()) setenv(backend.empty() ? "ANYCCL_SHM_TUNING" : of_kernels, tuning.c_str(), 1);
  if (hosts > 1) setenv("ANYCCL_HOST_ID", base::concat("host ", rank % hosts).c_str(), 1);
  if (refuses_peer_access) setenv("FAKE_GPU_PEER_ACCESS", "refused", 1);
  setenv("ANYCCL_CACHE_DIR", "/nonexistent", 1);  // The user's tuning tables would change the back end.
  setenv("ANYCCL_AUTOTUNE", "0", 1);
  if (!fake.empty()) use_fake(fake);
  if (!backend.empty() && device == "hip") setenv("FAKE_GPU_CAPABILITY", "94", 1);
  if (refuses_single_copy && rank % 2 == 1) forbid_system_call(SYS_process_vm_readv);
  if (is_real_gpu()) {
    for (const auto& [variable, value] : kOneHost) setenv(variable, value, 1);
    const int ranks = size != 0 ? size : static_cast<int>(number_in("WORLD_SIZE", kMostGpuRanks));
    const bool names_one_gpu = device.find(':') != std::string::npos;
    if (names_one_gpu || ranks > real_gpu_count()) prepare_to_share_gpus(rank, threads);
  }
  Options options;
  options.device = device.c_str();
  options.backend = is_ordered() ? "" : backend.c_str();
  options.deterministic = backend == "hybrid" || is_ordered() ? 1 : 0;
  options.host_memory = is_vendor() && !on_gpu() ? 1 : 0;
  if (spreads) {
    pretend_to_have_cpus(0, 64);
    static FakePool pool;
    pool.threads = std::array{3, 4, 1, 2}[static_cast<size_t>(rank) % 4];
    if (rank % 2 == 0) options.threads = static_cast<size_t>(pool.threads);
    pool.lend_to(options);
  }
  return options;
}

void Platform::run(int size, const std::function<void(Communicator&)>& body) const {
  if (launched) return run_on_launched_ranks(size, body);
  if (!threads) {
    std::optional<TemporaryFolder> rendezvous;
    if (hosts > 1) rendezvous.emplace();
    return run_ranks(size, [&](int rank) {
      Options options = set_up(rank);
      if (rendezvous) options.rendezvous_dir = rendezvous->path().c_str();
      Communicator comm(options);
      ASSERT_EQ(std::string_view(comm.backend()) == "ordered", is_ordered());
      body(comm);
    });
  }
  in_child([&] {
    const Options shared = set_up(0, size);
    const std::string id = unique_id();
    std::vector<std::jthread> ranks;
    ranks.reserve(static_cast<size_t>(size));
    for (int rank = 0; rank < size; ++rank) {
      ranks.emplace_back([&, rank] {
        Options options = shared;
        options.rank = rank;
        options.size = size;
        options.id = id.c_str();
        options.timeout = is_real_gpu() ? 60 : 120;
        EXPECT_THAT(error_of([&] {
                      Communicator comm(options);
                      body(comm);
                    }),
                    fails_with(ANYCCL_OK));
      });
    }
  });
}

void PrintTo(const Platform& platform, std::ostream* stream) { *stream << platform.name; }

std::vector<Platform> all_platforms() { return unless_overridden(known_platforms()); }

std::vector<Platform> main_platforms() {
  return unless_overridden({platform_named("shm"), platform_named("nccl"), platform_named("rccl")});
}

std::vector<Platform> direct_platforms() {
  std::vector<Platform> platforms = known_direct_platforms();
  if (!base::environment("ANYCCL_TEST_GPU")) return platforms;
  for (Platform& platform : platforms) {
    platform.name = "gpu_" + platform.name;
    platform.device = "gpu";
    platform.fake.clear();
  }
  // Processes that share a real GPU take turns on it for milliseconds each, which is too slow. So with one GPU, the
  // platform that has processes makes way for the one with the default settings.
  if (real_gpu_count() > 1) platforms.push_back(platforms[0]);
  platforms[0] = {.name = "gpu_direct_defaults", .device = "gpu", .backend = "direct", .threads = true};
  return platforms;
}

std::vector<int> direct_rank_counts() {
  std::vector<int> counts = {1, 2, 3, kMostGpuRanks};
  if (real_gpu_count() == 1) return counts;
  std::erase_if(counts, [](int count) { return count > real_gpu_count(); });
  return with_all_gpus(counts);
}

Platform platform_named(const std::string& name) {
  std::vector<Platform> platforms = known_platforms();
  std::ranges::copy(known_direct_platforms(), std::back_inserter(platforms));
  return platforms.at(static_cast<size_t>(std::ranges::find(platforms, name, &Platform::name) - platforms.begin()));
}

void expect_working(Communicator& comm, int size) {
  ASSERT_EQ(comm.size(), size);
  const auto value = upload(comm, std::vector{1});
  comm.all_reduce(value);
  EXPECT_THAT(download(comm, value), testing::ElementsAre(size));
}

std::vector<int> shared_memory_descriptors() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (std::filesystem::read_symlink(entry, ignored).string().starts_with("/memfd:anyccl"))
      descriptors.push_back(std::stoi(entry.path().filename()));
  }
  return descriptors;
}

std::string build_path(const std::string& below) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / below;
}

std::string fake_path(const std::string& folder) {
  const char* file = folder.starts_with("rccl") ? "/librccl.so.1" : "/libnccl.so.2";
  if (folder == "cuda") file = "/libcuda.so.1";
  if (folder == "nvshmem") file = "/libnvshmem_host.so.3";
  if (folder == "hip") file = "/libamdhip64.so.6";
  return build_path("lib/fakes/" + folder + file);
}

void use_fake(const std::string& folder) {
  setenv("ANYCCL_AUTOTUNE", "0", 1);  // Otherwise the fakes' speed would choose the back end.
  if (!folder.starts_with("host")) {
    ASSERT_NE(dlopen(fake_path(folder.starts_with("rccl") ? "hip" : "cuda").c_str(), RTLD_NOW), nullptr) << dlerror();
  }
  setenv(folder.starts_with("rccl") ? "ANYCCL_RCCL_LIBRARY" : "ANYCCL_NCCL_LIBRARY", fake_path(folder).c_str(), 1);
}

bool forbid_system_call(long number) {
  std::array<sock_filter, 4> filter = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(number), 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program = {filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

uint64_t number_in(const char* variable, uint64_t otherwise) {
  return base::parse_number<uint64_t>(base::environment(variable).value_or("")).value_or(otherwise);
}

bool runs_every_case() { return number_in("ANYCCL_TEST_SAMPLE", 100) >= 100; }

bool in_sample(uint64_t case_number) {
  static const uint64_t kPercent = number_in("ANYCCL_TEST_SAMPLE", 100);
  static const uint64_t kSeed = base::mix(1, number_in("ANYCCL_TEST_SEED", 0));
  return base::mix(kSeed, case_number) % 100 < kPercent;
}

}  // namespace anyccl::test
