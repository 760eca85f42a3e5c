// These jobs run under mpirun, and end without a fault. tests/across-hosts starts each.
#include <mpi.h>

#include "runtime/conformance/checker.hpp"

namespace anyccl::test {
namespace {

TEST(UnderMpi, AdoptsTheCallersCommunicator) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm every_other = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &every_other);
  {
    Options options;
    options.mpi_comm = static_cast<const void*>(&every_other);
    Communicator comm(options);
    EXPECT_STREQ(comm.backend(), "mpi");
    int mpi_rank = 0;
    MPI_Comm_rank(every_other, &mpi_rank);
    EXPECT_EQ(comm.rank(), mpi_rank);
    int ours = rank;
    int theirs = 0;
    comm.all_reduce(std::span(&ours, 1));
    MPI_Allreduce(&rank, &theirs, 1, MPI_INT, MPI_SUM, every_other);
    EXPECT_EQ(ours, theirs);
  }
  MPI_Comm_free(&every_other);
  MPI_Finalize();
}

TEST(UnderMpi, GpuRanksBootstrapThroughMpi) {
  const Platform platform = platform_named("rccl");
  Communicator comm(platform.set_up(0));
  EXPECT_STREQ(comm.backend(), "vendor");
  Checker(platform, comm).run({ANYCCL_ALL_REDUCE, ANYCCL_I32, ANYCCL_SUM, 1000});
}

TEST(UnderMpi, BitsAreTheSameOnEveryRankAndAtEverySize) {
  Communicator comm;
  std::vector<float> large(3'000'001);
  for (size_t i = 0; i < large.size(); ++i)
    large[i] = 1.0F / static_cast<float>(3 + i % 101 + 17 * static_cast<size_t>(comm.rank()));
  std::vector<float> small(large.begin(), large.begin() + 101);
  comm.all_reduce(large);
  comm.all_reduce(small);
  std::vector<float> first_ranks = small;
  comm.broadcast(first_ranks, 0);
  for (size_t i = 0; i < large.size(); ++i) ASSERT_EQ(large[i], first_ranks[i % 101]) << i;
}

TEST(UnderMpi, ReduceAndReduceScatterGiveTheBitsOfAllReduce) {
  Communicator comm;
  const auto rank = static_cast<size_t>(comm.rank());
  const size_t block = 2'500'000 / static_cast<size_t>(comm.size()) + 1;
  std::vector<float> input(block * static_cast<size_t>(comm.size()));
  for (size_t i = 0; i < input.size(); ++i) input[i] = 1.0F / static_cast<float>(3 + i % 10007 + 17 * rank);
  std::vector<float> all = input;
  comm.all_reduce(all);
  std::vector<float> own(block);
  comm.reduce_scatter(input, own);
  EXPECT_TRUE(std::ranges::equal(own, std::span(all).subspan(rank * block, block)));
  for (int root = 0; root < comm.size(); ++root) {
    std::vector<float> reduced(input.size());
    comm.reduce(input, reduced, ANYCCL_SUM, root);
    EXPECT_TRUE(comm.rank() != root || reduced == all) << root;
  }
}

TEST(UnderMpi, CountsAboveTwoToTheThirtyFirst) {
  Communicator comm;
  std::vector<uint8_t> data((size_t{1} << 31) + 5);
  data[0] = data.back() = 1;
  comm.all_reduce(data);
  EXPECT_EQ(data.back(), comm.size());
  data.back() = static_cast<uint8_t>(comm.rank());
  comm.broadcast(data, comm.size() - 1);
  EXPECT_EQ(data[0], comm.size());
  EXPECT_EQ(data.back(), comm.size() - 1);
}

}  // namespace
}  // namespace anyccl::test
