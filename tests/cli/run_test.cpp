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

TEST(Run, ChoosesAPortThatTheKernelGivesToNoOtherSocket) {
  constexpr int kFirstEphemeralPort = 32768;
  const int port = std::stoi(shell("anyccl run -n 1 -- printenv MASTER_PORT").out);
  EXPECT_GT(port, 1024);
  EXPECT_LT(port, kFirstEphemeralPort);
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

// `alive PID...` counts the processes that have not ended, and `await FILE...` waits until the files have content.
Outcome job_shell(const std::string& script) {
  return shell(R"sh(
    alive() { for pid; do ps -o stat= -p "$pid"; done | grep -vc Z; }
    await() { for file; do until [ -s "$file" ]; do sleep 0.01; done; done; }
    export -f await
    )sh" + script);
}

TEST(Run, AWrappedProgramGetsOneSigtermAndItsGracePeriod) {
  const Outcome run = job_shell(R"sh(
    echo 'trap "echo >> terms$RANK" TERM; echo > ready$RANK
          until [ -s terms$RANK ]; do sleep 0.01; done; sleep 1.5; echo > saved$RANK' > program
    anyccl run -n 2 --grace 100 -- bash -c '[ $RANK = 0 ] || wrapper=setsid; $wrapper bash program; true' &
    await ready0 ready1; kill -TERM $!; wait $!; echo $? saved* $(cat terms* | wc -l))sh");
  EXPECT_EQ(run.out, "143 saved0 saved1 2\n");
}

TEST(Run, CtrlCReachesAProgramInAGroupOfItsOwnAndThenOneInASessionOfItsOwn) {
  const Outcome run = job_shell(R"sh(
    echo 'trap "echo > stopped$RANK; exit" INT; echo > ready$RANK; while :; do sleep 0.01; done' > program
    env --default-signal anyccl run -n 2 -- bash -c 'wrapper=setsid; [ $RANK = 1 ] || wrapper="timeout 1000"
                                                     trap : INT; $wrapper bash program; true' &
    await ready0 ready1; kill -INT $!; await stopped0; echo stopped*; kill -INT $!; wait $!; echo stopped*)sh");
  EXPECT_EQ(run.out, "stopped0\nstopped0 stopped1\n");
}

TEST(Run, NothingOutlivesAKilledLauncherOrSupervisor) {
  for (const std::string victim : {"$!", "-$!", "$(cat parent)"}) {
    const Outcome run = job_shell(R"sh(
      setsid anyccl run -n 1 -- bash -c 'echo $PPID > parent; (setsid sleep 1000 & echo $! > daemon)
                                         timeout 1000 sh -c "echo \$\$ > wrapped; exec sleep 1000"; true' &
      await daemon wrapped; kill -KILL -- )sh" +
                                  victim + R"sh(; wait $! || echo failed
      while [ "$(alive $(cat daemon wrapped parent))" != 0 ]; do sleep 0.01; done; echo gone)sh");
    EXPECT_EQ(run.out, "failed\ngone\n") << victim;
  }
}

TEST(Run, EndsWhatASuccessfulJobLeavesBehindAndNothingElse) {
  const Outcome run = job_shell(R"sh(
    (sleep 1000 & echo $! > other; exec anyccl run -n 1 -- sh -c 'setsid sleep 1000 & echo $! > left')
    echo $? $(alive $(cat left)) $(alive $(cat other)); kill $(cat other))sh");
  EXPECT_EQ(run.out, "0 0 1\n");
  EXPECT_THAT(run.errors, HasSubstr("processes that they started are still running"));
}

TEST(Run, ReportsOutputThatItCannotWrite) {
  const Outcome full = shell("anyccl run -n 2 --tag-output echo result > /dev/full");
  EXPECT_EQ(full.status, 1);
  EXPECT_EQ(full.errors, "anyccl: cannot write to standard output: No space left on device\n");
  const Outcome closed = shell("anyccl run -n 2 --tag-output echo result >&- <&-");
  EXPECT_EQ(closed.status, 1);
  EXPECT_THAT(closed.errors, HasSubstr("cannot write to standard output: Bad file descriptor"));
  EXPECT_EQ(shell("anyccl run -n 1 --tag-output sh -c 'echo oops >&2' 2> /dev/full").status, 1);
  EXPECT_EQ(shell("anyccl run -n 1 --tag-output yes | head -1; echo $PIPESTATUS").out, "[0] y\n141\n");
}

TEST(Run, AStalledReaderDoesNotKeepAFailedJobAlive) {
  const Outcome run = job_shell(R"sh(
    mkfifo stalled; exec 3<> stalled
    anyccl run -n 2 --tag-output -- bash -c '[ $RANK = 1 ] && { await pid; exit 5; }
                                             seq 20000; echo $$ > pid; exec yes' > stalled
    echo $? $(alive $(cat pid)))sh");
  EXPECT_EQ(run.out, "5 0\n");
  EXPECT_THAT(run.errors, HasSubstr("its reader has stalled"));
}

TEST(Run, ALateReaderGetsEveryLine) {
  EXPECT_EQ(shell("anyccl run -n 2 --tag-output seq 100000 | (sleep 0.2; grep -cx '.[01]. [0-9]*')").out, "200000\n");
}

TEST(Run, KeepGoingLetsSurvivorsFinishAndStillFails) {
  const Outcome run =
      shell("anyccl run -n 3 --keep-going --grace 0 -- sh -c '[ $RANK = 1 ] && exit 7; sleep 1.5; echo on'");
  EXPECT_EQ(run.status, 7);
  EXPECT_EQ(run.out, "on\non\n");
  EXPECT_THAT(run.errors, HasSubstr("exited with status 7; the others go on"));
}

TEST(Run, KeepGoingStillEndsOnRequest) {
  const Outcome run = job_shell(R"sh(
    anyccl run -n 2 --keep-going --grace 0 -- sh -c '[ $RANK = 0 ] || trap "" TERM; echo > $RANK; sleep 1000' &
    await 0 1; kill -TERM $!; wait $!)sh");
  EXPECT_EQ(run.status, 128 + 15);
}

TEST(Run, KeepGoingOutlastsAnIgnoredHangup) {
  const Outcome run = job_shell(R"sh(
    nohup anyccl run -n 2 --keep-going -- bash -c 'trap "echo > seen$RANK" USR1; echo > $RANK; await seen$RANK
                                                   [ $RANK = 0 ] || exit 7; await failed' 2> errors &
    await 0 1; kill -HUP $!; kill -USR1 $!; until grep -q "status 7" errors; do sleep 0.01; done
    echo > failed; wait $!; echo $?; cat errors)sh");
  EXPECT_THAT(run.out, testing::StartsWith("7\n"));
  EXPECT_THAT(run.out, HasSubstr("the others go on"));
}

// In the first case Ctrl-Z stops the job, and in the second a scheduler stops each of its processes.
TEST(Run, SuspendedTimeIsNoPartOfTheGracePeriod) {
  for (const std::string stop : {"kill -TSTP $!", "kill -STOP $! $(cat pids)"}) {
    const Outcome run = job_shell(R"sh(
      anyccl run -n 2 --grace 2 -- bash -c '[ $RANK = 1 ] && { await pids; exit 3; }
        trap "echo > term; await resumed; sleep 0.1; echo saved; exit" TERM; echo $PPID $$ > pids; await never' &
      await term; )sh" + stop + R"sh(; sleep 2.2; ps -o stat= -p $! | cut -c1
      echo > resumed; kill -CONT $! $(cat pids); wait $!)sh");
    EXPECT_EQ(run.out, "T\nsaved\n") << stop;
  }
}

// Types a line for rank 0, Ctrl-Z, `fg`, another line and Ctrl-C at an interactive shell on a pseudo-terminal.
TEST(Run, WorksOnATerminal) {
  const Outcome run = job_shell(R"sh(
    echo 'echo $$ > pid$RANK; [ $RANK = 1 ] && exec sleep 1000; while read -r line; do echo $line > $line; done' > program
    stopped() { ps -o stat= -p "$(cat pid0),$(cat pid1)" | grep -c T; }
    { echo 'anyccl run -n 2 -- sh program'; await pid0 pid1; echo first; await first
      printf '\032'; until [ "$(stopped)" = 2 ]; do sleep 0.01; done
      echo 'fg; echo $? > status'; until [ "$(stopped)" = 0 ]; do sleep 0.01; done; echo second; await second
      printf '\003'; await status; echo exit
    } | HISTFILE= script -qec 'env --default-signal bash --norc -i' /dev/null > /dev/null
    cat status; alive $(cat pid0 pid1))sh");
  EXPECT_EQ(run.out, "130\n0\n") << run.errors;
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

TEST(Run, TheUsageLineShowsWhereTheProgramGoes) {
  for (const std::string command : {"run", "exec"})
    EXPECT_THAT(shell("anyccl " + command + " --help").out, testing::HasSubstr("] -- PROGRAM [ARGUMENT...]\n"));
  EXPECT_THAT(shell("anyccl status --help").out, testing::Not(testing::HasSubstr("PROGRAM")));
}

TEST(Run, WrongUsageExitsWithTwo) {
  for (const char* command :
       {"", "frobnicate", "run -- true", "run -n 0 -- true", "run -n 257 -- true", "run -n x -- true", "run -n 2",
        "run -n 2 --bind socket true", "run -n 2 --tag true", "run -n 2 --grace -1 true"}) {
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
