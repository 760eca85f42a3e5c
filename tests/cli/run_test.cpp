#include <gmock/gmock.h>

#include "base/text.hpp"
#include "cli/job/cores.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

std::vector<std::string> lines(const std::string& text) { return base::split(text, '\n'); }

TEST(Run, SetsTorchrunsVariables) {
  const Outcome run = shell(
      "anyccl run -n 2 -- sh -c 'echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR $((MASTER_PORT > "
      "0))'");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(lines(run.out), UnorderedElementsAre("0 0 2 2 127.0.0.1 1", "1 1 2 2 127.0.0.1 1"));
}

TEST(Run, PassesArgumentsAsTheyAre) {
  EXPECT_EQ(shell(R"(anyccl run -n 1 -- printf '<%s>' '[a,b]' '' -n --help -- '$x y')").out,
            "<[a,b]><><-n><--help><--><$x y>");
  EXPECT_EQ(shell("anyccl run -n 1 printf '<%s>' -n -- x").out, "<-n><--><x>");
}

TEST(Run, GivesEachJobItsOwnIdUnlessTheUserSetsOne) {
  const std::vector<std::string> ids = lines(shell("export ANYCCL_JOB_ID=mine; anyccl run -n 1 -- sh -c 'printenv "
                                                   "ANYCCL_JOB_ID; anyccl run -n 1 printenv ANYCCL_JOB_ID'")
                                                 .out);
  EXPECT_THAT(ids, ElementsAre("mine", testing::SizeIs(32)));
}

TEST(Run, TagsWholeLinesOnBothStreams) {
  const Outcome run =
      shell("anyccl run -n 2 --tag-output -- sh -c 'printf a; sleep 0.1; printf \"b\\nend\"; echo oops >&2'");
  EXPECT_THAT(lines(run.out), UnorderedElementsAre("[0] ab", "[1] ab", "[0] end", "[1] end"));
  EXPECT_THAT(lines(run.errors), UnorderedElementsAre("[0] oops", "[1] oops"));
}

TEST(Run, OnlyRankZeroGetsTheInput) {
  EXPECT_EQ(shell("echo hello | anyccl run -n 3 --tag-output cat").out, "[0] hello\n");
}

TEST(Run, AFailedRankEndsTheJobAndItsDescendants) {
  const Outcome run = shell(R"sh(
    anyccl run -n 3 -- bash -c 'if [ $RANK = 1 ]; then until [ -s 0 -a -s 2 ]; do sleep 0.01; done; exit 7; fi
                                trap "" TERM; sleep 1000 & echo $! > $RANK; wait'
    echo $?; sleep 0.2; ps -o stat= -p "$(cat 0),$(cat 2)" | grep -vc Z)sh");
  EXPECT_EQ(run.out, "7\n0\n");
  EXPECT_THAT(run.errors, testing::ContainsRegex("rank 1 .* exited with status 7"));
}

TEST(Run, ACrashGivesTheShellsStatus) {
  const Outcome run = shell("anyccl run -n 2 -- sh -c '[ $RANK = 0 ] || kill -KILL $$'");
  EXPECT_EQ(run.status, 128 + 9);
  EXPECT_THAT(run.errors, HasSubstr("killed by signal 9"));
}

TEST(Run, PassesSignalsOn) {
  const Outcome run = shell(R"sh(
    anyccl run -n 2 -- bash -c 'trap "echo usr1; touch seen$RANK" USR1; trap "echo term; exit 0" TERM; touch $RANK
                                while :; do sleep 0.01; done' 2>/dev/null &
    until [ -e 0 -a -e 1 ]; do sleep 0.01; done; kill -USR1 $!
    until [ -e seen0 -a -e seen1 ]; do sleep 0.01; done; kill -TERM $!; wait $!)sh");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(lines(run.out), ElementsAre("usr1", "usr1", "term", "term"));
}

TEST(Run, RanksDieWithAKilledLauncher) {
  EXPECT_EQ(shell(R"sh(
    anyccl run -n 1 -- sh -c 'echo $$ > pid; exec sleep 1000' &
    until [ -s pid ]; do sleep 0.01; done; kill -KILL $!
    while ps -o stat= -p "$(cat pid)" | grep -qv Z; do sleep 0.01; done; echo gone)sh")
                .out,
            "gone\n");
}

TEST(Run, BindsRanksToTheirShareOfTheCores) {
  const std::string cpus = "grep Cpus_allowed_list /proc/self/status";
  EXPECT_EQ(shell("anyccl run -n 1 --bind none " + cpus).out, shell(cpus).out);
  const std::vector<std::string> bound = lines(shell("anyccl run -n 2 " + cpus).out);
  ASSERT_EQ(bound.size(), 2);
  EXPECT_EQ(bound[0] == bound[1], shell("nproc").out == "1\n");
}

TEST(Run, SharesCoresThenThreadsThenTime) {
  const std::vector<cli::CpuList> cores = {{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  EXPECT_THAT(cli::share_of(cores, 1, 2), ElementsAre(2, 6, 3, 7));
  EXPECT_THAT(cli::share_of(cores, 0, 3), ElementsAre(0, 4));
  EXPECT_THAT(cli::share_of(cores, 1, 8), ElementsAre(4));
  EXPECT_THAT(cli::share_of(cores, 15, 16), ElementsAre(7));
}

TEST(Run, WrongUsageExitsWithTwo) {
  for (const char* command : {"", "frobnicate", "run -- true", "run -n 0 -- true", "run -n 257 -- true",
                              "run -n x -- true", "run -n 2", "run -n 2 --bind socket true", "run -n 2 --tag true"}) {
    const Outcome run = shell(std::string("anyccl ") + command);
    EXPECT_EQ(run.status, 2) << command;
    EXPECT_EQ(run.out, "");
    EXPECT_NE(run.errors, "");
  }
  const Outcome missing = shell("anyccl run -n 2 -- ./nothing");
  EXPECT_EQ(missing.status, 1);
  EXPECT_EQ(missing.errors, "anyccl: cannot run ./nothing: No such file or directory\n");
}

}  // namespace
}  // namespace anyccl::test
