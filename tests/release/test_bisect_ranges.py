"""The ends and limits of a range, merges, submodules, checkouts, and builds that are made on the spot."""

import json
import shlex

import pytest

from archives import Program, read_tree, write_tree
from bisecting import Case, tool, write_artifact
from histories import Repository, git, submodule
from toolchain import anyccl


def test_a_merge_is_one_commit_until_the_search_descends(tmp_path):
    case = Case(tmp_path, 4)
    side = case.repository.line(5, first=100, branch="side", parents=[case.commits[1]])
    merge = case.repository.commit({}, parents=[case.commits[-1], side[-1]])
    case.commits += [merge, *case.repository.line(2), *side]
    case.trees()
    script = "[ $n -lt 5 ] || [ $n = 8 ] || [ $n = 9 ]"
    report = case.run(script, "--bad=main")
    assert report["culprit"] == merge
    assert "--descend" in report["notes"][0]
    assert max(case.tested()) == 7

    report = case.run(script, "--bad=main", "--descend")
    assert [level["culprit"] for level in report["levels"]] == [merge, side[2]]
    assert (report["culprit"], report["runs"]) == (side[2], len(case.tested()))

    # Neither side fails alone.
    report = case.run("[ $n -lt 5 ] || [ $n -gt 7 ]", "--bad=main", "--descend")
    assert (report["culprit"], report["levels"][1]["verdict"]) == (merge, "no-change")
    assert "only their combination fails" in report["levels"][1]["notes"][-1]

    report = case.run("[ $n -lt 3 ]", "--bad=main", "--good", side[1])
    assert report["culprit"] == case.commits[3]
    assert f"starts at {case.commits[1][:10]}" in report["notes"][0]


def test_a_good_end_that_is_no_ancestor_is_tested_itself(tmp_path):
    case = Case(tmp_path, 9)
    case.commits += case.repository.line(1, first=100, branch="release", parents=[case.commits[2]])
    case.trees()
    good = ["--good=release"]
    report = case.run("[ $n -lt 6 ] || [ $n = 10 ]", *good)
    assert (report["culprit"], case.tested()[:3]) == (case.commits[6], [10, 9, 2])
    assert "is no ancestor" in report["notes"][0]

    report = case.run("[ $n = 10 ]", *good, status=3)
    assert (report["verdict"], report["candidates"]) == ("undecided", [])
    assert f"The merge base {case.commits[2][:10]} is bad. This means that the bug has been fixed" in report["notes"][1]
    assert case.run("[ $n -lt 6 ]", *good, status=3)["verdict"] == "no-change"


def test_a_shallow_clone_is_named(tmp_path):
    case = Case(tmp_path, 4).trees()
    case.repository.git("tag", "old", case.commits[0])
    case.repository.git("clone", "--quiet", "--depth=1", f"file://{case.repository.folder}", tmp_path / "thin")
    git(tmp_path / "thin", "fetch", "--quiet", "--depth=1", "origin", "tag", "old")
    for ends in (["--good=old"], ["--good=HEAD~3"], ["--good=2026-01-05"], ["--submodule=x"]):
        assert "shallow clone" in case.bisect("plan", "--repo=thin", *ends, *case.flags[-2:], status=1).stderr


def test_dates_as_ends(tmp_path):
    """The commits are ten minutes apart, from 08:10 on the 5th."""
    case = Case(tmp_path, 100).trees()

    def ends(*flags):
        commits = json.loads(case.bisect("plan", *case.flags[:2], *case.flags[-2:], *flags, "--json").stdout)["commits"]
        return case.numbers([commits[0]["commit"], commits[-1]["commit"]])

    assert ends("--good=2026-01-05 08:35", "--bad=2026-01-05T10:00+01:00") == [2, 5]
    assert ends("--good=2026-01-05T08:10:00Z", "--bad=2026-01-05") == [0, 94]
    assert ends("--good=2026-01-06") == [95, 100]
    assert ends("--find-fix", "--bad=2026-01-05 08:35", "--good=2026-01-05") == [2, 94]
    case.repository.git("tag", "2026-01-06", case.commits[7])
    assert ends("--good=2026-01-06") == [7, 100]


def test_a_limit_by_path(tmp_path):
    case = Case(tmp_path, 0)
    changing = [10, 25, 40, 55]
    case.commits += case.repository.commits([{"lib/a.c" if n in changing else "other": str(n)} for n in range(1, 61)])
    case.trees()
    report = case.run("[ $n -lt 40 ]", "--bad=main", "--path=lib/*.c")
    assert (report["culprit"], report["notes"]) == (case.commits[40], [])
    assert {39, 40} <= set(case.tested()) <= {0, 60, *changing, *(n - 1 for n in changing)}
    plan = case.bisect("plan", *case.flags, "--bad=main", "--path=lib", "--path=typo")
    assert "10 of 61 have a build" in plan.stdout
    assert "warning: no commit of the range changes typo" in plan.stderr

    # A limit that is wrong gets no commit blamed for it, even if the search is resumed beyond the limit.
    case.run("[ $n -lt 33 ]", "--bad=main", "--path=lib", "--max-runs=7", status=3)
    report = case.run("[ $n -lt 33 ]", "--bad=main", "--path=lib")
    assert report["culprit"] == case.commits[33]
    assert "outside --path" in report["notes"][0]


def test_the_test_sees_the_source(tmp_path):
    case = Case(tmp_path, 8).trees()
    write_tree(tmp_path, {"check": Program(b'#!/bin/sh\n[ $(cat "$ANYCCL_BISECT_SOURCE/number") -lt 3 ]')})
    assert json.loads(case.bisect("run", *case.flags, "--json", "--", "./check").stdout)["culprit"] == case.commits[3]
    # The second search finds its builds in the cache, and must still check each commit out.
    build = ["--build", 'cp number "$ANYCCL_BISECT_PREFIX"', "--json"]
    for _ in range(2):
        assert json.loads(case.bisect("run", *case.flags[:-2], *build, "--", "./check").stdout)["subject"] == "Change 4"


@pytest.mark.parametrize("command", [["./check"], ["sh", "check"], ["sh", "../clone/check"]])
def test_a_script_for_git_bisect_run(tmp_path, monkeypatch, command):
    case = Case(tmp_path, 8)
    case.repository.check_out()
    monkeypatch.setenv("ROCM_PATH", "/own")
    script = b"#!/bin/sh\n[ $ROCM_PATH = /own ] && [ $(git show HEAD:number) = $(cat number) ] || exit 255\n"
    folder = write_tree(case.repository.folder, {"check": Program(script + b"touch made; [ $(cat number) -lt 3 ]")})
    before = read_tree(folder)
    report = json.loads(
        anyccl("bisect", "run", "--good=HEAD~8", "--checkout", "--json", "--", *command, cwd=folder).stdout
    )
    assert (report["culprit"], report["downloads"]) == (case.commits[3], 0)
    assert anyccl(*shlex.split(report["reproduce"])[1:], cwd=folder, status=1).stdout.startswith(case.commits[3])
    assert read_tree(folder) == before


@pytest.fixture
def clone(tmp_path):
    case = Case(tmp_path, 8)
    case.repository.check_out()
    return case.repository


def search_checkouts(clone, *command, flags=()):
    arguments = ["--good=HEAD~8", "--checkout", "--json", *flags, "--", *command]
    return json.loads(anyccl("bisect", "run", *arguments, cwd=clone.folder).stdout)["subject"]


@pytest.mark.parametrize(
    "command",
    [
        ["ci/t.sh"],
        ["{}/ci/t.sh"],
        ["env", "A=1", "timeout", "60", "sh", "-e", "ci/t.sh"],
        ["sh", "-c", "true && './ci/t.sh'"],
        ["sh", "-ec", "cd ci; ./t.sh"],
    ],
)
def test_a_script_that_the_commit_lacks_runs_in_the_checkout(clone, command):
    script = b'#!/bin/sh\ncd "$(dirname "$0")/.."; n=$(cat number); git reset -q --hard; [ $n -lt %d ]'
    command = [word.format(clone.folder) for word in command]
    # The second search must not run the copy that the first has made.
    for first_bad in (3, 5):
        write_tree(clone.folder, {"ci/t.sh": Program(script % first_bad), "number": b"edited"})
        assert search_checkouts(clone, *command) == f"Change {first_bad + 1}"
        assert (clone.folder / "number").read_text() == "edited"


def test_what_the_user_has_built_stays_out_of_the_checkout(clone):
    script = b'#!/bin/sh\n[ ! -e "$1" ] || exit 255; [ $(cat number) -lt 3 ]'
    write_tree(clone.folder, {"v.sh": Program(script), "build/prog": tool(8)})
    assert search_checkouts(clone, "./v.sh", "build/prog") == "Change 4"


def test_the_checkout_has_the_tags_and_branches(clone):
    clone.git("-c", "user.name=Tester", "-c", "user.email=tester@example.test", "tag", "-m", "One", "v1", "HEAD~8")
    script = "git describe && git rev-parse --verify main || exit 255; [ $(cat number) -lt 3 ]"
    assert search_checkouts(clone, "sh", "-c", script) == "Change 4"


def test_fresh_empties_the_checkout(clone):
    test = "[ $(cat number) -lt 3 ]"
    search_checkouts(clone, "sh", "-c", f"touch made; {test}")
    assert search_checkouts(clone, "sh", "-c", f"[ -e made ] && {test}") == "Change 4"
    assert search_checkouts(clone, "sh", "-c", f"[ ! -e made ] && {test}", flags=["--fresh"]) == "Change 4"


@pytest.fixture
def bumped(tmp_path):
    """The super-project's builds are whole; the submodule's hold only its own artifact."""
    case = Case(tmp_path, 0)
    inner = Repository(tmp_path / "inner")
    case.inner = inner.line(10, subject="Inner {}")
    pins = [0, 0, 8, 8, 9]
    case.commits = case.repository.commits([submodule("libs/inner", "../inner", case.inner[pin]) for pin in pins])
    for commit, number in [*zip(case.commits, pins, strict=True), *zip(case.inner, range(10), strict=True)]:
        write_artifact(case.store / commit, "tool_run_generic", {"bin/tool": tool(number)})
    for commit in case.commits:
        write_artifact(case.store / commit, "user_run_generic", {"bin/user": tool(0)})
    case.flags[2:6] = []
    return case


@pytest.mark.parametrize("is_checked_out", [False, True])
def test_the_range_of_a_bump(bumped, is_checked_out):
    if is_checked_out:
        bumped.repository.check_out()
        bumped.repository.git("-c", "protocol.file.allow=always", "submodule", "update", "--init")
        (bumped.folder / "inner").rename(bumped.folder / "gone")
    report = bumped.run("[ $n -lt 5 ]", "--submodule=libs/inner/", "--bad", bumped.commits[2])
    assert (report["culprit"], report["subject"], bumped.tested()[:2]) == (bumped.inner[5], "Inner 6", [0, 8])
    unmoved = ["--submodule=libs/inner", "--bad", bumped.commits[3]]
    assert "in both" in bumped.bisect("plan", *bumped.flags, *unmoved, status=1).stderr


def test_descending_into_a_bump_takes_the_last_good_build_as_the_base(bumped):
    report = bumped.run("user && [ $n -lt 5 ]", "--good", bumped.commits[0], "--descend")
    assert [level["culprit"] for level in report["levels"]] == [bumped.commits[2], bumped.inner[5]]
    assert f"--base={bumped.store}/{bumped.commits[1]}" in report["reproduce"]


BUILD = """echo $ANYCCL_BISECT_COMMIT >> "$BUILT"; [ "$(git rev-parse HEAD)" = $ANYCCL_BISECT_COMMIT ] || exit 9
    n=$(cat number); [ $n != 6 ] || { echo it does not compile; exit 2; }
    mkdir "$ANYCCL_BISECT_PREFIX/bin"; printf '#!/bin/sh\\necho %s' $n > tool
    install tool "$ANYCCL_BISECT_PREFIX/bin" """


def test_what_has_no_build_is_built_once_and_elsewhere(tmp_path, monkeypatch):
    case = Case(tmp_path, 12).trees(without=range(3, 10))
    case.repository.check_out()
    before = read_tree(case.repository.folder)
    monkeypatch.setenv("BUILT", str(tmp_path / "built"))
    for _ in range(2):
        report = case.run("[ $n -lt 7 ]", "--build", BUILD, status=3)
        assert (case.numbers(report["candidates"]), case.gaps(report)) == ([6, 7], {6: "build-failed"})
        assert "it does not compile" in report["gaps"][0]["reason"]
    built = [number for number in case.numbers((tmp_path / "built").read_text().split()) if number != 6]
    assert len(built) == len(set(built))
    assert {5, 7} <= set(built) <= set(range(3, 10))
    assert read_tree(case.repository.folder) == before

    plan = json.loads(case.bisect("plan", *case.flags, "--build", BUILD, "--json").stdout)
    assert [commit["build"] for commit in plan["commits"]] == ["prebuilt"] * 3 + ["local"] * 7 + ["prebuilt"] * 3


def test_building_from_a_partial_clone_with_no_store(tmp_path, monkeypatch):
    case = Case(tmp_path, 4)
    case.repository.git("config", "uploadpack.allowFilter", "true")
    case.repository.git("clone", "--quiet", "--filter=blob:none", f"file://{case.repository.folder}", tmp_path / "thin")
    monkeypatch.setenv("BUILT", str(tmp_path / "built"))
    case.flags[-2:] = ["--repo", write_tree(tmp_path / "thin", {"number": b"edited"})]
    assert case.run("[ $n -lt 2 ]", "--build", BUILD)["culprit"] == case.commits[2]
    report = case.run("true", "--build", "exit 1", status=3)
    assert (report["verdict"], report["runs"]) == ("undecided", 0)


def test_what_is_built_belongs_to_its_folder_until_a_fresh_search(tmp_path):
    build = 'echo $((ANYCCL_BISECT_COMMIT < $(cat culprit))) > "$ANYCCL_BISECT_PREFIX/works"'

    def culprit_in(folder, culprit, *flags):
        write_tree(tmp_path / folder, {"culprit": culprit})
        command = [
            "run",
            "--json",
            "--versions=1,2,3,4",
            "--build",
            build,
            *flags,
            "--",
            "sh",
            "-c",
            "grep 1 $ROCM_PATH/works",
        ]
        return json.loads(anyccl("bisect", *command, cwd=tmp_path / folder).stdout)["culprit"]

    assert culprit_in("one", b"2") == "2"
    assert culprit_in("two", b"4") == "4"
    assert culprit_in("two", b"3") == "4"
    assert culprit_in("two", b"3", "--fresh") == "3"


@pytest.mark.parametrize(("flags", "words"), [([], "empty"), (["--base=full"], "as it was")])
def test_a_build_that_installs_nothing_has_failed(tmp_path, flags, words):
    case = Case(tmp_path, 2)
    write_tree(tmp_path / "full", {"bin/tool": tool(0)})
    report = case.run("true", "--build", "mkdir -p $ANYCCL_BISECT_PREFIX/bin", *flags, status=3)
    assert (report["runs"], case.gaps(report)[0]) == (0, "build-failed")
    assert f"left $ANYCCL_BISECT_PREFIX {words}" in report["gaps"][0]["reason"]


def test_resuming_repeats_no_build_that_failed(tmp_path, monkeypatch):
    case = Case(tmp_path, 12).trees(without=[6])
    monkeypatch.setenv("BUILT", str(tmp_path / "built"))
    case.run("[ $n -lt 7 ]", "--build", BUILD, "--max-runs=3", status=3)
    assert case.gaps(case.run("[ $n -lt 7 ]", "--build", BUILD, status=3)) == {6: "build-failed"}
    assert (tmp_path / "built").read_text().split() == [case.commits[6]]
