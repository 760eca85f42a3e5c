// Calls that are more than a plain collective have signatures of their own, and count as one call each.
#include <cmath>

#include "base/files.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

class Signatures : public testing::TestWithParam<Platform> {
 protected:
  using Calls = std::function<void(Communicator&)>;

  // The first barrier lets a vendor's library connect its ranks. A second communicator then holds each rank back until
  // all have left that barrier, since a fault would end it too.
  static Communicator connected(int rank) {
    if (GetParam().device == "hip") setenv("FAKE_GPU_CAPABILITY", "94", 1);  // Every build has kernels for that one.
    Communicator comm(GetParam().set_up(rank));
    comm.barrier();
    comm.wait();
    const Communicator all_have_left;
    return comm;
  }

  static void expect_mismatch(const Calls& first, const std::string& first_text, const Calls& second,
                              const std::string& second_text) {
    run_ranks(2, [&](int rank) {
      Communicator comm = connected(rank);
      EXPECT_THAT(error_of([&] { (rank == 0 ? first : second)(comm); }),
                  fails_with(ANYCCL_MISMATCH, {"rank 0 called " + first_text, "rank 1 called " + second_text}));
    });
  }

  // These two keep their buffers until the call has ended.
  static Calls norm(size_t columns, float epsilon) {
    return [=](Communicator& comm) {
      const auto data = upload(comm, std::vector<float>(32, 1));
      const auto residual = upload(comm, std::vector<float>(32, 1));
      const auto weight = upload(comm, std::vector<float>(columns, 1));
      {
        const Communicator all_have_uploaded;
      }
      comm.all_reduce_rms_norm(data, residual, weight, data, epsilon);
      comm.wait();
    };
  }
  static void plain_all_reduce(Communicator& comm) {
    const auto data = upload(comm, std::vector<float>(32, 1));
    {
      const Communicator all_have_uploaded;
    }
    comm.all_reduce(data);
    comm.wait();
  }
};

TEST_P(Signatures, TheFusedNormComparesItsShapeAndEpsilon) {
  const std::string usual = "all_reduce_rms_norm(rows=4, columns=8, epsilon=0.5, dtype=float32)";
  expect_mismatch(norm(8, 0.5F), usual, norm(4, 0.5F), "all_reduce_rms_norm(rows=8, columns=4, epsilon=0.5,");
  expect_mismatch(norm(8, 0.5F), usual, norm(8, std::nextafter(0.5F, 1.0F)),
                  "all_reduce_rms_norm(rows=4, columns=8, epsilon=0.50000006,");
  expect_mismatch(norm(8, 0.5F), usual, plain_all_reduce, "all_reduce(count=32, dtype=float32, op=sum)");
}

TEST_P(Signatures, ASplitDiffersFromTheAllGatherThatItRuns) {
  const auto all_gather = [](Communicator& comm) {
    const auto bytes = comm.alloc<uint8_t>(48);
    comm.all_gather(std::span(bytes).last(24), bytes);
    comm.wait();
  };
  expect_mismatch([](Communicator& comm) { comm.split(0); }, "comm_split()", all_gather,
                  "all_gather(count=24, dtype=uint8)");
}

TEST_P(Signatures, MailboxesAndHeapsAreNamedInAMismatch) {
  const auto split = [](Communicator& comm) { comm.split(0); };
  expect_mismatch([](Communicator& comm) { const SymmetricHeap heap(comm, 256); }, "heap_create()", split,
                  "comm_split()");
  if (GetParam().on_gpu()) return;
  expect_mismatch([](Communicator& comm) { const Mailbox mailbox(comm); }, "mailbox_create()", split, "comm_split()");
}

TEST_P(Signatures, ASetUpCallIsOneCallOnRecord) {
  const Shared<std::atomic<bool>> over;
  run_ranks(2, [&](int rank) {
    Communicator comm = connected(rank);
    const std::optional<Communicator> child = comm.split(0);
    const SymmetricHeap heap(comm, 256);
    {
      const Communicator all_have_returned;
    }
    if (rank == 1) return void(eventually([&] { return over->load(); }));
    comm.set_timeout(0.3);
    const Error error = error_of([&] {
      comm.barrier();
      comm.wait();
    });
    over->store(true);
    EXPECT_THAT(error, fails_with(ANYCCL_TIMEOUT, {"in #4 barrier()", "last called #3 heap_create(), which finished"}));
  });
}

TEST_P(Signatures, AShrinkThatWaitsInVainIsNamed) {
  const Shared<std::atomic<bool>> over;
  run_ranks(3, [&](int rank) {
    Communicator comm = connected(rank);
    if (rank != 0) return void(eventually([&] { return over->load(); }));
    comm.set_timeout(0.3);
    const Error error = error_of([&] { comm.shrink(std::array{2}); });
    over->store(true);
    EXPECT_THAT(error, fails_with(ANYCCL_TIMEOUT, {"comm_shrink(size=2, ", "rank 1 has not joined"}));
  });
}

// The names of this process's threads that belong to the library. NCCL's own threads inherit the name of the one that
// started it, so that name is left out.
std::vector<std::string> library_threads() {
  std::vector<std::string> names;
  for (const std::string& path : base::find_paths("/proc/self/task", "*/comm")) {
    const std::string name = base::read_file(path).value_or("");
    if (name.starts_with("anyccl-") && name != "anyccl-init\n") names.push_back(name);
  }
  return names;
}

TEST_P(Signatures, OneMonitorThreadServesQueuedCallsAndAllHeaps) {
  run_ranks(2, [](int rank) {
    const auto threads_become = [](size_t count) {
      return eventually([&] { return library_threads() == std::vector<std::string>(count, "anyccl-monitor\n"); });
    };
    {
      Options options = GetParam().set_up(rank);
      if (GetParam().device == "cuda") options.backend = "hybrid";
      Communicator comm(options);
      EXPECT_TRUE(threads_become(GetParam().on_gpu() ? 1 : 0));
      const SymmetricHeap first(comm, 256);
      const SymmetricHeap second(comm, 256);
      EXPECT_TRUE(threads_become(1)) << testing::PrintToString(library_threads());
    }
    EXPECT_TRUE(threads_become(0));
  });
}

INSTANTIATE_TEST_SUITE_P(, Signatures, testing::ValuesIn(main_platforms()), testing::PrintToStringParamName());

}  // namespace
}  // namespace anyccl::test
