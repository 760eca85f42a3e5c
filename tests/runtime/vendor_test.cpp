// The vendor back end against fakes: what differs between vendors and versions, and which calls they get.
#include "runtime/backends/vendor/nccl_abi.hpp"
#include "runtime/conformance/checker.hpp"
#include "support/fakes/gpu.hpp"

namespace anyccl::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

int times_called(const std::string& fake, const char* function) {
  return symbol_in<int(const char*)>(fake_path(fake), "fake_times_called")(function);
}

Options options_for(const char* device) {
  Options options;
  options.device = device;
  return options;
}

TEST(Vendor, BothLibrariesWorkInOneProcessAndOneGroup) {
  run_ranks(2, [](int rank) {
    use_fake("nccl-22809");
    use_fake("rccl-22803");
    std::array comms = {Communicator(options_for("cuda")), Communicator(options_for("hip:3")), Communicator()};
    EXPECT_THAT(comms[0].description(), HasSubstr("NCCL 2.28.9"));
    EXPECT_THAT(comms[1].description(), HasSubstr("RCCL 2.28.3"));
    EXPECT_EQ(comms[0].device(), "cuda:" + std::to_string(rank));
    EXPECT_STREQ(comms[1].device(), "hip:3");
    const std::array values = {upload(comms[0], std::vector{1}), upload(comms[1], std::vector{2}),
                               upload(comms[2], std::vector{3})};
    group([&] {
      for (size_t i = 0; i < comms.size(); ++i) comms[i].all_reduce(values[i]);
    });
    for (size_t i = 0; i < comms.size(); ++i) EXPECT_THAT(download(comms[i], values[i]), ElementsAre(2 * (i + 1)));
    EXPECT_THAT(error_of([&] { comms[0].all_reduce(values[1]); }),
                fails_with(ANYCCL_INVALID_ARGUMENT, {"not GPU memory"}));
  });
}

TEST(Vendor, TakesEachVersionsOwnAllToAll) {
  for (const auto& [name, function] : {std::pair{"nccl_2_18", "ncclSend"},
                                       {"nccl", "ncclAlltoAll"},
                                       {"rccl_2_20", "ncclAllToAll"},
                                       {"rccl", "ncclAlltoAll"}}) {
    const Platform platform = platform_named(name);
    platform.run(2, [&, used = std::string(function)](Communicator& comm) {
      Checker(platform, comm).run({ANYCCL_ALL_TO_ALL, ANYCCL_F32, ANYCCL_SUM, 10});
      for (const char* candidate : {"ncclSend", "ncclAlltoAll", "ncclAllToAll"}) {
        EXPECT_EQ(times_called(platform.fake, candidate) > 0, candidate == used) << platform.name << " " << candidate;
      }
    });
  }
}

TEST(Vendor, RefusesFp8ReductionsThatWouldBeWrongButStillMovesFp8) {
  for (const auto& [name, capability, reason] :
       {std::tuple{"nccl_2_18", "90", "2.24"}, {"nccl", "80", "sm_90"}, {"rccl", "94", "FNUZ"}}) {
    run_ranks(2, [platform = platform_named(name), capability = capability, reason = reason](int rank) {
      setenv("FAKE_GPU_CAPABILITY", capability, 1);
      Communicator comm(platform.set_up(rank));
      const auto buffer = comm.alloc<Float8E4M3>(4);
      EXPECT_THAT(error_of([&] { comm.all_reduce(buffer); }),
                  fails_with(ANYCCL_UNSUPPORTED, {"cannot reduce float8_e4m3", reason}));
      EXPECT_FALSE(available("vendor", ANYCCL_REDUCE, ANYCCL_F8E5M2));
      EXPECT_THAT(anyccl_last_error(), HasSubstr(reason));
      EXPECT_TRUE(available("vendor", ANYCCL_ALL_GATHER, ANYCCL_F8E5M2));
      Checker(platform, comm).run({ANYCCL_ALL_GATHER, ANYCCL_F8E4M3, ANYCCL_SUM, 10});
    });
  }
}

TEST(Vendor, DeterministicRefusesFloatReductions) {
  in_child([] {
    const Platform platform = platform_named("nccl");
    Options options = platform.set_up(0);
    options.backend = "vendor";
    options.deterministic = 1;
    Communicator comm(options);
    const auto floats = comm.alloc<float>(1);
    const auto integers = upload(comm, std::vector{4});
    EXPECT_THAT(error_of([&] { comm.all_reduce(floats); }), fails_with(ANYCCL_UNSUPPORTED, {"deterministic"}));
    comm.all_reduce(integers);
    EXPECT_THAT(download(comm, integers), ElementsAre(4));
  });
}

TEST(Vendor, ErrorsAreWordedAlikeAndCarryTheLibrarysDetail) {
  for (const auto& [name, title] : {std::pair{"nccl", "NCCL 2.28.9"}, {"rccl", "RCCL 2.28.3"}}) {
    in_child([platform = platform_named(name), title = std::string(title)] {
      const std::string detail = " failed in " + title + ": unhandled system error (code 2): the fake was told to fail";
      setenv("FAKE_NCCL_FAIL", "ncclCommInitRank:2", 1);
      EXPECT_THAT(error_of([&] { Communicator comm(platform.set_up(0)); }),
                  fails_with(ANYCCL_SYSTEM_ERROR, {"creating the communicator" + detail}));
      setenv("FAKE_NCCL_FAIL", "ncclAllReduce:2", 1);
      Communicator comm(platform.set_up(0));
      const auto buffer = comm.alloc<int>(1);
      EXPECT_THAT(error_of([&] { comm.all_reduce(buffer); }), fails_with(ANYCCL_SYSTEM_ERROR, {"all_reduce" + detail}));
      EXPECT_EQ(anyccl_comm_status(comm.get()), ANYCCL_SYSTEM_ERROR);
    });
  }
}

TEST(Vendor, CallsReturnBeforeTheStreamRunsThem) {
  platform_named("nccl").run(2, [](Communicator& comm) {
    const Stream stream = comm.stream();
    const auto value = upload(comm, std::vector{1});
    std::atomic<bool> released = false;
    const fake::GpuHooks& gpu = *symbol_in<const fake::GpuHooks*()>(fake_path("cuda"), "fake_cuda_hooks")();
    gpu.enqueue_on(0, stream, [&] { eventually([&] { return released.load(); }); });
    for (int i = 0; i < 10; ++i) comm.all_reduce(value, ANYCCL_SUM, stream);
    for (int i = 0; i < 3000; ++i) comm.all_reduce(value, ANYCCL_MAX, stream);
    EXPECT_THAT(download(comm, value), ElementsAre(1));
    released = true;
    comm.wait(stream);
    EXPECT_THAT(download(comm, value), ElementsAre(1024));
  });
}

TEST(Vendor, WorksWhenTheUserMakesNcclNonBlocking) {
  run_ranks(2, [](int rank) {
    setenv("NCCL_COMM_BLOCKING", "0", 1);
    const Platform platform = platform_named("nccl");
    Communicator comm(platform.set_up(rank));
    Communicator part = comm.split(0).value();
    for (const anyccl_collective kind : {ANYCCL_ALL_REDUCE, ANYCCL_SEND, ANYCCL_ALL_TO_ALL_V}) {
      Checker(platform, part).run({kind, ANYCCL_I32, ANYCCL_SUM, 100, has_root(kind) ? 1 : 0});
    }
  });
}

TEST(Vendor, LeavesTheCallersDeviceCurrent) {
  in_child([] {
    use_fake("rccl-22803");
    symbol_in<int(int)>(fake_path("hip"), "hipSetDevice")(5);
    Communicator comm(options_for("hip:2"));
    comm.barrier();
    comm.wait();
    int current = 0;
    symbol_in<int(int*)>(fake_path("hip"), "hipGetDevice")(&current);
    EXPECT_EQ(current, 5);
  });
}

TEST(Vendor, RegistersBuffersOnlyOnRequestAndUndoesItInEitherOrder) {
  in_child([] {
    const Platform platform = platform_named("nccl");
    std::optional<Communicator> comm(std::in_place, platform.set_up(0));
    Buffer<int> freed_later = comm->alloc<int>(100);
    EXPECT_EQ(times_called(platform.fake, "ncclCommRegister"), 0);
    check(anyccl_register(comm->get(), freed_later.data(), 400));
    check(anyccl_register(comm->get(), comm->alloc<int>(100).data(), 400));
    EXPECT_EQ(times_called(platform.fake, "ncclCommDeregister"), 1);
    check(anyccl_register(comm->get(), freed_later.data() + 10, 40));
    check(anyccl_deregister(comm->get(), freed_later.data() + 10));
    comm.reset();
    EXPECT_EQ(times_called(platform.fake, "ncclCommDestroy"), 1);
    freed_later = {};
    EXPECT_EQ(times_called(platform.fake, "ncclCommRegister"), 3);
    EXPECT_EQ(times_called(platform.fake, "ncclCommDeregister"), 3);
    EXPECT_EQ(times_called(platform.fake, "ncclMemFree"), 2);
  });
}

TEST(Vendor, AdoptsACommunicatorAndLeavesItToItsOwner) {
  run_ranks(3, [](int rank) {
    using runtime::vendor::UniqueId;
    const Platform platform = platform_named("rccl");
    platform.set_up(rank);
    const std::string library = fake_path(platform.fake);
    UniqueId id = {};
    symbol_in<int(UniqueId*)>(library, "ncclGetUniqueId")(&id);
    Communicator().broadcast(id.bytes, 0);
    symbol_in<int(int)>(fake_path("hip"), "hipSetDevice")(rank + 4);
    Options options;
    ASSERT_EQ(
        symbol_in<int(void**, int, UniqueId, int)>(library, "ncclCommInitRank")(&options.nccl_comm, 3, id, 2 - rank),
        0);
    {
      Communicator comm(options);
      EXPECT_EQ(comm.rank(), 2 - rank);
      EXPECT_EQ(comm.device(), "hip:" + std::to_string(rank + 4));
      Checker(platform, comm).run({ANYCCL_ALL_GATHER, ANYCCL_I32, ANYCCL_SUM, 10});
    }
    EXPECT_EQ(times_called(platform.fake, "ncclCommDestroy") + times_called(platform.fake, "ncclCommAbort"), 0);
    symbol_in<int(void*)>(library, "ncclCommDestroy")(options.nccl_comm);
  });
}

TEST(Vendor, NeverFallsBackToTheCpuOrToAnotherLibrary) {
  const auto unavailable = [](const char* device, const std::function<void()>& set_up,
                              const std::vector<std::string>& phrases) {
    in_child([&] {
      set_up();
      EXPECT_THAT(error_of([&] { Communicator comm(options_for(device)); }), fails_with(ANYCCL_UNAVAILABLE, phrases));
    });
  };
  unavailable("cuda", [] { use_fake("nccl-21701"); }, {"NCCL 2.17.1", "needs 2.18"});
  unavailable("cuda:8", [] { use_fake("nccl-22809"); }, {"there is no cuda:8", "8 GPUs"});
  unavailable("gpu",
              [] {
                use_fake("rccl-22803");
                setenv("FAKE_GPU_COUNT", "0", 1);
              },
              {"the HIP runtime could not start: no device is detected (code 100)"});
  unavailable("gpu",
              [] {
                use_fake("nccl-22809");
                ASSERT_NE(dlopen(fake_path("nccl-22809").c_str(), RTLD_NOW), nullptr);
                setenv("ANYCCL_NCCL_LIBRARY", "/nowhere/libnccl.so.2", 1);
              },
              {"/nowhere/libnccl.so.2 (from ANYCCL_NCCL_LIBRARY): no such file"});
  unavailable("cuda", [] { setenv("ANYCCL_NCCL_LIBRARY", "libm.so.6", 1); }, {"neither NCCL nor RCCL"});
}

TEST(Vendor, ACopyAlreadyInTheProcessComesFirst) {
  in_child([] {
    ASSERT_NE(dlopen(fake_path("nccl-21803").c_str(), RTLD_NOW), nullptr);
    EXPECT_THAT(Communicator(options_for("cuda")).description(), HasSubstr("NCCL 2.18.3"));
  });
}

TEST(Availability, AnswersWithoutACommunicatorAndPrintsNothing) {
  in_child([] {
    use_fake("rccl-22803");
    setenv("ANYCCL_NCCL_LIBRARY", "/nowhere", 1);
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const std::array answers = {available("shm"),
                                available("rccl"),
                                available("vendor", ANYCCL_ALL_TO_ALL_V),
                                available("shm", ANYCCL_ALL_REDUCE, ANYCCL_F8E4M3, ANYCCL_AVG),
                                available("nccl"),
                                available("nccl", ANYCCL_BARRIER),
                                available("gloo"),
                                available(nullptr),
                                available("shm", static_cast<anyccl_collective>(99)),
                                available("shm", ANYCCL_REDUCE, static_cast<anyccl_dtype>(99))};
    EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
    EXPECT_THAT(answers, ElementsAre(true, true, true, true, false, false, false, false, false, false));
  });
}

}  // namespace
}  // namespace anyccl::test
