"""Verdicts, exit codes and reports of anyccl bisect, on builds in a folder."""

import json
import math
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from archives import Program, read_tree, write_tree
from bisecting import Case, tool
from servers import is_gone, wait_until
from toolchain import BUILD, anyccl, run


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path, 19).trees()


def test_every_culprit_takes_the_ends_the_logarithm_and_two_runs_to_confirm(case):
    case.repository.check_out()
    (case.repository.folder / "number").write_text("edited")
    before = read_tree(case.repository.folder)
    for culprit in range(1, 20):
        done = len(case.tested())
        report = case.run(f"[ $n -lt {culprit} ]")
        assert (report["verdict"], report["confidence"]) == ("culprit", 1)
        assert [report["culprit"]] == report["candidates"] == [case.commits[culprit]]
        tested = case.tested()[done:]
        assert tested[:2] == [0, 19]
        assert tested[-2:] == [culprit - 1, culprit]
        assert report["runs"] - 2 == len(tested) - 2 == len(set(tested)) <= math.ceil(math.log2(19)) + 2
    assert read_tree(case.repository.folder) == before


@pytest.mark.parametrize("failure", ["exit 1", "exit 124", "exit 127", "kill -SEGV $$", "exit 134", "kill -KILL $$"])
def test_a_failure_or_a_crash_is_bad(case, failure):
    assert case.run(f"[ $n -lt 7 ] || {failure}")["culprit"] == case.commits[7]


@pytest.mark.parametrize("stop", ["exit 128", "exit 255", "kill -INT $$"])
def test_other_high_codes_stop_the_search(case, stop):
    result = case.bisect("run", *case.flags, *case.test(f"[ $n = 0 ] || {stop}"), status=1)
    assert "stops the search" in result.stderr
    assert case.tested() == [0, 19]


def test_the_test_is_looked_up_in_the_build(case):
    for number, commit in enumerate(case.commits):
        if number < 12:
            write_tree(case.store / commit, {"bin/only-built": tool(0)})
    result = case.bisect("run", *case.flags, "--json", "--", "only-built")
    assert json.loads(result.stdout)["culprit"] == case.commits[12]
    assert "cannot run nowhere" in case.bisect("run", *case.flags, "--", "nowhere", status=1).stderr


def test_a_hang_is_bad_and_leaves_no_process(case):
    hang = f"trap '' TERM; sleep 100 & echo $! >> {case.folder}/pids; wait"
    report = case.run(f"[ $n -lt 19 ] || {{ {hang}; }}", "--timeout", 1)
    assert report["culprit"] == case.commits[19]
    wait_until(lambda: all(is_gone(pid) for pid in (case.folder / "pids").read_text().split()))


@pytest.mark.parametrize("how", ["timeout", signal.SIGINT, signal.SIGKILL])
def test_a_group_that_the_test_makes_ends_too(case, how):
    pid = case.folder / "pid"
    script = "timeout 100 sh -c 'echo $$ > pid; exec sleep 100'; exit"
    with case.start(script, "--max-runs=1", *(["--timeout=1"] if how == "timeout" else [])) as search:
        wait_until(lambda: pid.exists() and pid.read_text())
        if how != "timeout":
            search.send_signal(how)
        search.communicate()
    wait_until(lambda: is_gone(pid.read_text()))


def test_a_pattern_that_never_matches_stops_the_search(case):
    report = case.run("[ $n -lt 2 ] || { echo wrong; exit 1; }", "--pattern=wrnog", status=3)
    assert (report["verdict"], report["runs"]) == ("undecided", 5)
    assert "--pattern 'wrnog' never matched" in report["notes"][0]
    assert "--flaky" not in str(report["notes"])


def test_a_pattern_tells_the_failure_sought(case):
    script = "[ $n -lt 14 ] || { echo wrong result >&2; exit 1; }; case $n in 8|9|10) echo no GPU; exit 1;; esac"
    report = case.run(script, "--pattern", "^wrong result$")
    assert report["culprit"] == case.commits[14]
    assert set(case.gaps(report).values()) == {"skipped"}


def test_gaps_beside_the_culprit_give_a_range(tmp_path):
    case = Case(tmp_path, 19).trees(without=[8])
    report = case.run("[ $n != 9 ] || exit 125; [ $n -lt 9 ]", status=3)
    assert (report["verdict"], report["culprit"], case.numbers(report["candidates"])) == ("range", None, [8, 9, 10])
    assert case.gaps(report) == {8: "no-build", 9: "skipped"}
    text = case.bisect("log").stdout
    assert "one of 3 commits" in text
    assert "no build: there is nothing at" in text
    assert "skipped: the test exited with status 125" in text


def test_an_end_with_no_build_has_a_stand_in(tmp_path):
    case = Case(tmp_path, 19).trees(without=[0, 1, 19])
    report = case.run("[ $n -lt 9 ]")
    assert (report["culprit"], case.tested()[:2]) == (case.commits[9], [2, 18])
    assert [note.split(",")[0] for note in report["notes"]] == ["The good end", "The bad end"]
    for culprit, candidates in {1: [1, 2], 19: [19]}.items():
        report = case.run(f"[ $n -lt {culprit} ]", status=3)
        assert (report["verdict"], case.numbers(report["candidates"])) == ("range", candidates)


@pytest.mark.parametrize(
    ("script", "verdict", "words"),
    [
        ("true", "no-change", "ends pass"),
        ("false", "no-change", "ends fail"),
        ("[ $n != 0 ]", "undecided", "--find-fix"),
    ],
)
def test_ends_that_are_not_as_said_blame_nobody(case, script, verdict, words):
    report = case.run(script, status=3)
    assert (report["verdict"], report["culprit"], report["candidates"], report["runs"]) == (verdict, None, [], 2)
    assert words in report["notes"][0]


def test_a_fix(case):
    assert case.run("[ $n -ge 5 ]", "--find-fix")["culprit"] == case.commits[5]
    swapped = ["--good", case.commits[-1], "--bad", case.commits[0]]
    assert case.run("[ $n -ge 6 ]", "--find-fix", *swapped)["culprit"] == case.commits[6]
    assert "--find-fix" in case.bisect("run", *case.flags, *swapped, "--", "true", status=1).stderr


def test_the_environment(case, monkeypatch):
    monkeypatch.setenv("CMAKE_PREFIX_PATH", "/own")
    monkeypatch.setenv("ANYCCL_NCCL_LIBRARY", "/system/libnccl.so")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    prefix = write_tree(case.store / case.commits[-1], {"lib/librccl.so.1": b"", "nvidia/nccl/lib/libnccl.so.2": b""})
    case.run(f"env -0 > {case.folder}/env; [ $n = 0 ]", "--amdgpu-families=gfx94x,gfx1100", "--max-runs=2", status=3)
    seen = dict(line.split("=", 1) for line in (case.folder / "env").read_text().split("\0")[:-1])
    expected = {
        "ANYCCL_BISECT_COMMIT": case.commits[-1],
        "ANYCCL_BISECT_PREFIX": f"{prefix}",
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{prefix}/lib:{prefix}/nvidia/nccl/lib",
        "CMAKE_PREFIX_PATH": f"{prefix}:/own",
        "ROCM_PATH": f"{prefix}",
        "THEROCK_BIN_DIR": f"{prefix}/bin",
        "AMDGPU_FAMILIES": "gfx94X-dcgpu;gfx1100",
        "ANYCCL_RCCL_LIBRARY": f"{prefix}/lib/librccl.so.1",
        "ANYCCL_NCCL_LIBRARY": f"{prefix}/nvidia/nccl/lib/libnccl.so.2",
    }
    assert {name: seen[name] for name in expected} == expected


# A pseudo-random number from 0 to 99, which depends only on how many runs there have been.
DICE = "d=$(( $(wc -l < tested | md5sum | cut -c1-6 | sed s/^/0x/) % 100 ))"


def test_a_flaky_test(case):
    report = case.run(f"{DICE}; [ $n -lt 13 ] || [ $d -ge 40 ]", "--flaky", "--confidence=0.99")
    assert report["culprit"] == case.commits[13]
    assert 0.99 <= report["confidence"] <= 1
    assert report["before"] < 0.15 < report["after"]


def test_a_flaky_test_that_nothing_changed(case):
    report = case.run(f"{DICE}; [ $d -ge 15 ]", "--flaky", status=3)
    assert (report["verdict"], report["culprit"]) == ("no-change", None)


def test_a_flaky_test_that_cannot_work(case):
    report = case.run("no-such-program", "--flaky", status=3)
    assert (report["verdict"], report["runs"]) == ("undecided", 4)
    assert "cannot work here" in report["notes"][-1]
    assert "cannot work here" in case.run("false", "--flaky", status=3)["notes"][-1]


def test_a_larger_budget_goes_on(case):
    script = f"{DICE}; [ $n -lt 13 ] || [ $d -ge 60 ]"
    report = case.run(script, "--flaky", "--max-runs=6", status=3)
    assert (report["verdict"], report["runs"], report["finished"]) == ("undecided", 6, False)
    report = case.run(script, "--flaky")
    assert (report["culprit"], report["runs"]) == (case.commits[13], len(case.tested()))


@pytest.mark.parametrize("after", [1200, 800])
def test_a_metric_in_either_direction(case, after):
    script = f"{DICE}; echo 'ranks 8'; echo took $(( (n < 6 ? 1000 : {after}) + d / 2 )).5 us"
    report = case.run(script, "--metric", r"took ([\d.]+)", "--plot", "plot.svg")
    assert report["culprit"] == case.commits[6]
    assert report["after"] / report["before"] == pytest.approx((after + 25) / 1025, abs=0.05)
    dots = ElementTree.parse(case.folder / "plot.svg").findall("{*}circle")
    assert len(dots) == report["runs"] == sum(len(row["values"]) for row in report["evidence"])


def test_the_json_of_bench_is_a_metric(case):
    bench = anyccl("bench", "all_reduce", "-b", 8, "-e", 64, "-f", 8, "--json").stdout
    (case.folder / "bench.json").write_text(bench)
    times = [row["time_us"] for row in json.loads(bench)["results"]]
    report = case.run("cat bench.json", "--metric=time_us", "--max-runs=1", status=3)
    assert report["evidence"][0]["values"] == [pytest.approx(math.prod(times) ** (1 / len(times)))]


def test_bench_measures_the_library_of_the_build(tmp_path):
    case = Case(tmp_path, 1).trees()
    for commit in case.commits:
        (case.store / commit / "lib").mkdir()
        shutil.copy(BUILD / "lib/fakes/host-22703/libnccl.so.2", case.store / commit / "lib")
    bench = [BUILD / "bin/anyccl", "bench", "all_reduce", "--ranks=2", "-e", 64, "--memory=host", "--json"]
    flags = [*case.flags, "--metric=time_us", "--max-runs=4", "--json"]
    report = json.loads(case.bisect("run", *flags, "--", *bench, status=3).stdout)
    assert [row["commit"] for row in report["evidence"] if row["values"]] == case.commits
    for row in report["evidence"]:
        assert f"{case.store}/{row['commit']}/lib/libnccl.so.2" in Path(row["log"]).read_text()


def test_a_row_that_falls_to_zero_shows(case):
    report = case.run("echo t=0; echo t=100; echo t=$((n < 6 ? 100 : 0))", "--metric=t=(.+)")
    assert report["culprit"] == case.commits[6]


def test_lines_may_end_as_on_windows(case):
    assert case.run(r"printf 't=%s\r\n' $((n < 6 ? 1 : 2))", r"--metric=^t=(\S+)$")["culprit"] == case.commits[6]
    assert case.run(r"printf 'wrong\r\n'; [ $n -lt 6 ]", "--pattern=^wrong$")["culprit"] == case.commits[6]


def test_a_metric_that_is_not_there(case):
    result = case.bisect("run", *case.flags, "--metric", r"took (\d+)", *case.test("echo Took 5"), status=1)
    assert "finds no number in the test's output, which ends: Took 5" in result.stderr
    report = case.run("echo took 1,000; [ $n -lt 5 ]", "--metric", "took (.*)", status=3)
    assert (report["verdict"], report["evidence"][0]["values"][0]) == ("undecided", 1000)
    assert "without --metric" in report["notes"][-1]


def test_reports_keep_text_as_text(tmp_path, monkeypatch):
    case = Case(tmp_path, 1)
    subject = "<img src=x> | `a` [b](c) @team \x1b[2J \udcff $(touch owned) www.a.test GH-1 #2"
    case.commits.append(case.repository.commit({"x": ""}, subject=subject))
    case.trees()
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_not-a-real-token")
    script = "env\n[ $n -lt 2 ] # '```"
    flags = [*case.flags, "--bad=main", "--markdown=issue.md", "--plot=plot.svg", "--session=session", "--verbose"]
    result = case.bisect("run", *flags, *case.test(script), errors="replace")
    assert "\x1b" not in result.stdout + result.stderr
    markdown = (tmp_path / "issue.md").read_text(errors="replace")
    assert r"&lt;img src=x&gt; \| \`a\` \[b\](c) @&#8288;team" in markdown
    assert r"www&#8288;.a.test GH&#8288;-1 \#&#8288;2" in markdown
    assert [line for line in markdown.splitlines() if line.startswith("```")] == ["```sh", "```"]
    ElementTree.parse(tmp_path / "plot.svg")
    assert "GITHUB_TOKEN=***" in result.stderr
    assert not any(b"ghp_not" in content for content in read_tree(tmp_path / "session").values())

    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    again = run("bash", "-c", result.stdout.splitlines()[-1], status=1)
    assert again.stdout.startswith(f"{case.commits[2]}: failed")


def test_a_dash_prints_a_report(case):
    case.run("[ $n -lt 5 ]")
    assert case.bisect("log", "--markdown", "-").stdout.startswith("### ")
    ElementTree.fromstring(case.bisect("log", "--plot", "-").stdout)
    assert "only one" in case.bisect("log", "--plot", "-", "--json", status=2).stderr
    assert not (case.folder / "-").exists()


def test_a_component_of_a_plain_tree(case):
    assert (
        "--component selects nothing"
        in case.bisect("run", *case.flags, "--component=x", *case.test("[ $n = 0 ]")).stderr
    )


def test_by_hand(case):
    first = json.loads(case.bisect("start", *case.flags, "--json").stdout)
    assert first["commit"] == case.commits[0]
    command = shlex.quote(f"{BUILD}/bin/anyccl")
    script = f"""
        cd /; verdict=skip; original=$PATH
        while . {shlex.quote(first["environment"])}; do
          [ "$PATH" = "$ANYCCL_BISECT_PREFIX/bin:$original" ] || exit 9
          n=$(tool); verdict=bad; [ $n -ge 12 ] || verdict=good; [ $n != 9 ] || verdict=skip
          {command} bisect $verdict | grep '^The culprit' && exit
          {command} bisect good 2>&1 | grep -q 'still set up for' || exit 8
        done"""
    assert run("sh", "-c", script, timeout=60).stdout.split()[-1] == case.commits[12]

    # A verdict can be corrected.
    assert case.commits[13] in case.bisect("good", case.commits[12][:8]).stdout.splitlines()[0]
    assert "Forgot" in case.bisect("reset").stdout
    assert "there is no search here" in case.bisect("log", status=1).stderr


def test_later_words_by_hand(tmp_path):
    case = Case(tmp_path, 5).trees()

    def say(word, number, status=0):
        return case.bisect(word, case.commits[number], "--json", status=status)

    case.bisect("start", *case.flags)
    for word, number in (("good", 0), ("bad", 5), ("bad", 3), ("bad", 2), ("good", 1)):
        say(word, number)
    assert case.numbers(json.loads(say("skip", 2, status=3).stdout)["candidates"]) == [2, 3]
    assert "contradict" in json.loads(say("good", 4, status=3).stdout)["notes"][0]
    assert "contradict" in say("skip", 1, status=3).stdout


def test_a_new_search_takes_over_from_the_one_that_was_sourced(case, monkeypatch):
    def start(*flags):
        return json.loads(case.bisect("start", *case.flags, *flags, "--json").stdout)["session"]

    older = start()
    monkeypatch.setenv("ANYCCL_BISECT_SESSION", older)
    newer = start("--good", case.commits[1])
    assert json.loads(case.bisect("log", "--json").stdout)["session"] == newer
    assert "set up for an older search" in case.bisect("good", status=1).stderr
    assert json.loads(case.bisect("reset", "--session", older, "--json").stdout) == {"session": older}
    assert json.loads(case.bisect("good", "--json").stdout)["session"] == newer


def test_under_git_bisect(tmp_path):
    case = Case(tmp_path, 19).trees(without=[9, 10])
    case.repository.check_out()
    step = [BUILD / "bin/anyccl", "bisect", "step", "--store", case.store / "{commit}"]
    for how in ([], ["--no-checkout"]):
        case.repository.git("bisect", "start", *how, case.commits[-1], case.commits[0])
        output = case.repository.git("bisect", "run", *step, *case.test("[ $n -lt 4 ] || kill -SEGV $$"))
        assert f"{case.commits[4]} is the first bad commit" in output
        case.repository.git("bisect", "reset")
    options = {"cwd": case.repository.folder}
    for number, status, outcome in ((8, 1, "failed"), (9, 125, "no-build")):
        flags = ["--commit", case.commits[number], "--json"]
        told = json.loads(run(*step, *flags, *case.test("echo noise; false"), status=status, **options).stdout)
        assert (told["commit"], told["outcome"]) == (case.commits[number], outcome)
    run(*step, "--no-such-flag", "--", "true", status=255, **options)
    run(*step, "--", "no-such-program", status=255, **options)


def test_versions(tmp_path):
    for number, version in enumerate(["2.9", "2.10", "2.11+rocm", "3.0"]):
        write_tree(tmp_path / version, {"bin/check": Program(f"#!/bin/sh\nexit {int(number < 2)}".encode())})
    flags = ["--versions", "2.9,2.10\n2.11+rocm 3.0", "--store", tmp_path / "{version}", "--find-fix"]
    assert anyccl("bisect", "run", *flags, "--", "check").stdout.startswith("The fix is 2.11+rocm\n")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--good=nowhere"], 1, "'nowhere' is no commit of"),
        (["--good=--all"], 1, "'--all' is no commit of"),
        (["--good=main"], 1, "are both"),
        (["--repo=/no/such/folder"], 1, "there is no folder /no/such/folder"),
        (["--store=builds"], 2, "needs {commit}"),
        (["--store={sha}"], 2, "knows no {sha}"),
        (["--store=typo/{commit}"], 1, "none of the 20 commits has a build"),
        (["--metric=took"], 2, "needs a group"),
        (["--metric=(x)", "--flaky"], 2, "goes with neither"),
        (["--pattern=("], 2, "not a regular expression"),
        (["--confidence=95"], 2, "--confidence"),
        (["--timeout=-1"], 2, "--timeout"),
        (["--plot=no/folder.svg"], 1, "cannot write no/folder.svg"),
        (["--submodule=number"], 1, "number is no submodule"),
        (["--base=no/folder"], 1, "has no build"),
        (["--path=nowhere"], 1, "no commit of the range changes nowhere"),
        (["--good=2026-02-30"], 1, "there is no day 2026-02-30"),
        (["--good=2026-01-10 25:99"], 1, "there is no time 25:99"),
        (["--good=2020-01-01"], 1, "has no commit as old as 2020-01-01"),
    ],
)
def test_mistakes(case, flags, status, words):
    assert words in case.bisect("run", *case.flags, *flags, "--", sys.executable, status=status).stderr
