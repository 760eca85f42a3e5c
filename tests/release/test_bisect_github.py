"""Ranges and runs from a mock of GitHub, with the builds in a real MinIO or with Actions."""

import hashlib
import io
import json
import os
import re
import shlex
import zipfile
from pathlib import Path

import pytest

from archives import Program, read_tree, write_tree
from bisecting import Case, tool, write_artifact
from servers import Reply
from toolchain import ROOT, anyccl

pytestmark = pytest.mark.parsers

REPOSITORY = "team/stack"


def on_github(folder, github, count):
    case = Case(folder, 0)
    case.commits = github.add_commits([hashlib.sha1(b"%d" % number).hexdigest() for number in range(count + 1)])
    case.flags = ["--repo", REPOSITORY, "--good", case.commits[0][:9], "--bad", case.commits[-1]]
    return case


def test_300_commits_need_no_token(github, tmp_path):
    case = on_github(tmp_path, github, 300)
    for number, commit in enumerate(case.commits):
        # Its build would fail at any commit.
        merged = github.add_run(REPOSITORY, commit, event="pull_request", delay=90)
        write_tree(case.store / str(merged), {"bin/tool": tool(999)})
        for workflow in ("lint.yml", "docs.yml", "labels.yml"):
            github.add_run(REPOSITORY, commit, workflow=workflow, delay=80)
        if number % 3 != 1:
            write_tree(case.store / str(github.add_run(REPOSITORY, commit)), {"bin/tool": tool(number)})
    case.flags += ["--store", case.store / "{run}"]
    plan = json.loads(case.bisect("plan", *case.flags, "--json").stdout)
    assert [commit["build"] == "prebuilt" for commit in plan["commits"]] == [n % 3 != 1 for n in range(301)]
    assert any("pull_request" in (commit["reason"] or "") for commit in plan["commits"])
    assert case.run("[ $n -lt 204 ]")["culprit"] == case.commits[204]
    assert 999 not in case.tested()
    assert len(github.requests) <= 60


def test_dates_need_no_clone_but_paths_and_checkouts_do(github, tmp_path):
    case = on_github(tmp_path, github, 12).trees()
    case.flags += ["--store", case.store / "{commit}"]
    assert case.run("[ $n -lt 5 ]", "--good=2026-01-05 08:25", "--bad", case.commits[9])["culprit"] == case.commits[5]
    assert case.tested()[:2] == [2, 9]
    for flag in ("--path=lib", "--checkout"):
        assert "needs a clone" in case.bisect("run", *case.flags, flag, "--", "true", status=1).stderr


def test_a_rate_limit_stops_the_search_and_blames_nobody(github, tmp_path):
    case = on_github(tmp_path, github, 12)
    for number, commit in enumerate(case.commits):
        write_tree(case.store / str(github.add_run(REPOSITORY, commit)), {"bin/tool": tool(number)})
    case.flags += ["--store", case.store / "{run}"]
    github.anonymous_left = 4
    errors = case.bisect("run", *case.flags, *case.test("[ $n -lt 5 ]"), status=1).stderr
    assert "rate limit is used up without a token" in errors
    github.anonymous_left = 60
    github.faults[f"/repos/{REPOSITORY}/actions/runs"] = [Reply(429, headers={"Retry-After": 0}), Reply(502)]
    assert case.run("[ $n -lt 5 ]")["culprit"] == case.commits[5]


def test_a_late_run_and_a_second_one(github, tmp_path):
    case = on_github(tmp_path, github, 12)
    for number, commit in enumerate(case.commits):
        if number == 5:
            write_tree(case.store / str(github.add_run(REPOSITORY, commit, conclusion="cancelled")), {"logs/a": b""})
        late = {"event": "workflow_dispatch", "delay": 90 * 86400} if number == 5 else {}
        write_tree(case.store / str(github.add_run(REPOSITORY, commit, **late)), {"bin/tool": tool(number)})
    assert case.run("[ $n -lt 5 ]", "--store", case.store / "{run}")["culprit"] == case.commits[5]


@pytest.mark.parametrize("was_dropped", [False, True])
def test_an_end_that_is_still_uploading_has_a_stand_in(github, tmp_path, was_dropped):
    case = on_github(tmp_path, github, 6)
    states = {3: {"conclusion": "cancelled"}, 6: {"status": "in_progress", "conclusion": None}}
    for number, commit in enumerate(case.commits):
        folder = case.store / str(github.add_run(REPOSITORY, commit, **states.get(number, {})))
        write_artifact(folder, "tool_run_generic", {"bin/tool": tool(number)})
        if number not in states and not (was_dropped and number == 5):
            write_artifact(folder, "data_lib_generic", {"lib/data": b""})
    case.flags += ["--store", case.store / "{run}"]
    if was_dropped:
        assert case.run("[ $n -lt 6 ]")["culprit"] == case.commits[6]
        return
    report = case.run("[ $n -lt 2 ] && [ -f $ROCM_PATH/lib/data ]")
    assert (report["culprit"], case.tested()[:2]) == (case.commits[2], [0, 5])
    assert "(in_progress): it lacks data_lib_generic" in report["notes"][0]
    report = case.run("[ $n -lt 5 ] && [ -f $ROCM_PATH/lib/data ]")
    assert report["culprit"] == case.commits[5]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("holds_a_tar", [False, True])
def test_the_artifacts_of_actions(github, server, tmp_path, monkeypatch, holds_a_tar):
    case = on_github(tmp_path, github, 10)
    for number, commit in enumerate(case.commits):
        run = github.add_run(REPOSITORY, commit)
        files = {"bin/tool": tool(number).content}
        if holds_a_tar:
            archive = write_artifact(case.store, "tool_run_generic", {"bin/tool": tool(number)})
            files = {archive.name: archive.read_bytes()}
        github.add_artifact(run, "dist-linux", zipped({"bin/tool": b"an earlier attempt"}))
        github.add_artifact(run, "dist-linux", zipped(files), {5: "expired", 6: "gone"}.get(number, "kept"))
        github.add_artifact(run, "dist-windows", b"not wanted")
    case.flags += ["--actions-artifacts=^dist-{platform}$"]
    assert "without a token" in case.bisect("run", *case.flags, "--", "true", status=1).stderr

    monkeypatch.setenv("GH_TOKEN", github.TOKEN)
    server.faults["/blob/2"] = [Reply(403, b"<Error><Code>AuthenticationFailed</Code></Error>")]
    report = case.run("env; [ $n -lt 6 ]", status=3)
    assert (case.numbers(report["candidates"]), case.gaps(report)) == ([5, 6, 7], {5: "no-build", 6: "no-build"})
    assert all("has expired" in gap["reason"] for gap in report["gaps"])
    assert not any("Authorization" in asked.headers for asked in server.requests)
    stored = read_tree(Path(os.environ["ANYCCL_CACHE_DIR"])).values()
    assert not any(github.TOKEN.encode() in content for content in stored if isinstance(content, bytes))


def test_a_cancelled_run_with_some_of_its_artifacts_is_a_gap(github, tmp_path, monkeypatch):
    case = on_github(tmp_path, github, 4)
    for number, commit in enumerate(case.commits):
        run = github.add_run(REPOSITORY, commit, conclusion="cancelled" if number == 2 else "success")
        github.add_artifact(run, "dist-tools", zipped({"bin/tool": tool(number).content}))
        if number != 2:
            github.add_artifact(run, "dist-runtime", zipped({"lib/data": b""}))
    monkeypatch.setenv("GH_TOKEN", github.TOKEN)
    report = case.run("[ $n -lt 4 ] && [ -f $ROCM_PATH/lib/data ]", "--actions-artifacts=^dist-")
    assert (report["culprit"], case.gaps(report)) == (case.commits[4], {2: "no-build"})


def test_a_bump_with_no_clone(github, tmp_path):
    case = on_github(tmp_path, github, 6).trees()
    before, after = github.add_commits(["a" * 40, "b" * 40])
    github.pins = {(before, "libs/stack"): ("../stack.git", case.commits[0])}
    github.pins[after, "libs/stack"] = ("../stack.git", case.commits[-1])
    patch = f"@@ -1 +1 @@\n-Subproject commit {case.commits[0]}\n+Subproject commit {case.commits[-1]}"
    github.commits[after]["files"] = [{"filename": "libs/stack", "patch": patch}]
    for commit, number in ((before, 0), (after, 6)):
        write_tree(case.store / commit, {"bin/tool": tool(number)})
    case.flags = ["--repo=https://github.com/team/super", "--bad", after, "--store", case.store / "{commit}"]
    for how in (["--submodule=libs/stack"], ["--good", before, "--descend"]):
        report = case.run("[ $n -lt 4 ]", *how)
        assert (report["culprit"], report["repository"]) == (case.commits[4], REPOSITORY)


def first_example():
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/bisect.md").read_text(), re.DOTALL)[1]
    return shlex.split(block.replace("\\\n", ""))


def test_the_bump_of_rocm_systems(github, minio, therock, tmp_path, monkeypatch):
    """The manual's first example, on the commits and the partial builds of TheRock's pull request 2812."""
    bump = json.loads((therock.parent / "rocm-systems-bump.json").read_text())
    commits = github.add_commits([bump["base"], *bump["commits_oldest_first"]])
    family, bucket = bump["family"], tmp_path / "bucket"
    for number, commit in enumerate(commits):
        run = github.add_run(bump["repository"], commit, bump["known_runs"].get(commit), workflow=bump["workflow"])
        folder = bucket / bump["key_prefix"].format(run=run, platform=bump["platform"])
        for name in bump["built_per_commit"]:
            files = {"bin/tool": tool(number)} if name == "core-hip" else {f"share/{name}": b"partial"}
            write_artifact(folder, f"{name}_lib_generic", files)
    base = tmp_path / "full" / f"{bump['failing_run']['run']}-linux"
    write_artifact(base, "core-hip_lib_generic", {"bin/tool": tool(99), "lib/stale": b""})
    write_artifact(base, f"prim_test_{family}", {"bin/test_rocprim": Program(b"#!/bin/sh\n[ $(tool) -lt $CULPRIT ]")})
    for stem in ("prim_test_gfx1151", f"blas_lib_{family}", "sysdeps_lib_generic"):
        write_artifact(base, stem, {f"share/{stem}": b"base"})
    for name, folder in {bump["bucket"]: bucket, "therock-ci-artifacts": base.parent}.items():
        minio.upload(minio.bucket("GetObject", "ListBucket", name=name), folder)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    script = b"#!/bin/sh\ncd $ROCM_PATH; ls lib share > $SEEN; test_rocprim"
    work = write_tree(tmp_path / "work", {"test-rocprim.sh": Program(script)})
    (work / "TheRock").symlink_to(therock)
    monkeypatch.setenv("SEEN", str(tmp_path / "seen"))
    _, *example = first_example()
    flags = example[2 : example.index("--")]

    plan = anyccl("bisect", "plan", *flags, cwd=work).stdout
    assert "20 of 20 have a build for gfx94X-dcgpu" in plan
    assert "rocprim, in the artifact prim, comes from the base" in plan
    without_base = [flag for flag in flags if flag != "--base" and "@" not in flag]
    assert (
        "rocprim, in the artifact prim, is missing"
        in anyccl("bisect", "plan", *without_base, cwd=work, status=1).stdout
    )
    for culprit in range(1, 20):
        monkeypatch.setenv("CULPRIT", str(culprit))
        github.anonymous_left = 60
        assert anyccl(*example, cwd=work).stdout.startswith(f"The culprit is {commits[culprit]}\n")
    seen = (tmp_path / "seen").read_text().split()
    assert {"core-runtime", "sysdeps_lib_generic"} <= set(seen)
    assert not {"stale", "fftw3", "prim_test_gfx1151", f"blas_lib_{family}"} & set(seen)
