"""From a commit to its run and its artifacts, with a mock of GitHub and a real MinIO."""

import json
import os
import time

import pytest

from archives import Program, read_tree, write_build, write_tree
from servers import MockServer, Reply
from toolchain import anyccl, anyccl_json

pytestmark = pytest.mark.parsers

COMMIT = "ab" * 20
RUNS = "/api/v3/repos/team/stack/actions/runs"


def a_run(number, event="push", day="2026-01-05", repository="team/stack", head=None, **more):
    return {
        "id": number,
        "head_sha": COMMIT,
        "event": event,
        "status": "completed",
        "conclusion": "failure",
        "created_at": f"{day}T10:00:00Z",
        "html_url": f"https://example.test/{number}",
        "repository": {"full_name": repository},
        "head_repository": {"full_name": head or repository},
    } | more


def serve_runs(server, runs, path=RUNS):
    """Serves the runs in pages of two."""

    def answer(asked):
        matching = [run for run in runs if run["head_sha"] == asked.query["head_sha"]]
        page = int(asked.query.get("page", 0))
        link = f'<{server.url}{path}?head_sha={COMMIT}&page={page + 1}>; rel="next", <x>; rel="last"'
        body = {"total_count": len(matching), "workflow_runs": matching[2 * page : 2 * page + 2]}
        return Reply(200, json.dumps(body).encode(), {"Link": link} if len(matching) > 2 * page + 2 else {})

    server.files[path] = answer


@pytest.fixture(autouse=True)
def github(server, own_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_API_URL", server.url + "/api/v3/")
    programs = write_tree(tmp_path / "bin", {"gh": Program(b'#!/bin/sh\n[ -n "$LOGIN" ] && echo "$LOGIN$3"\n')})
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    return server


@pytest.fixture
def find(tmp_path):
    def command(*flags, commit=COMMIT, status=0):
        where = ["--repo=team/stack", "--store", tmp_path / "store", "--commit", commit]
        return anyccl("artifact", "find", *where, *flags, status=status)

    return command


def test_which_run_is_taken(github, find, tmp_path):
    big = 1 << 40
    runs = [a_run(1, "pull_request", "2026-01-09"), a_run(2, "schedule", "2026-01-08"), a_run(big, day="2026-01-06")]
    runs += [a_run(4, day="2026-01-07", conclusion=None, head_repository=None), a_run(5)]
    serve_runs(github, runs)
    for number, family in {1: "gfx950", 2: "gfx1151", big: "gfx942", 5: "gfx942"}.items():
        write_build(tmp_path / f"store/{number}-linux", "a_lib_generic", f"a_lib_{family}")

    found = json.loads(find("--json").stdout)
    assert (found["commit"], found["run"]["id"], found["location"]) == (
        COMMIT,
        str(big),
        f"{tmp_path}/store/{big}-linux",
    )
    assert [rejection["run"]["id"] for rejection in found["rejected"]] == ["4"]
    assert "run 2 (schedule, failure)" in find("--amdgpu-families=gfx1151").stdout
    assert (
        "run 1: its event, pull_request, does not build the commit itself"
        in find("--amdgpu-families=gfx950", status=1).stderr
    )
    assert "run 1 " in find("--amdgpu-families=gfx950", "--pull-requests").stdout
    assert json.loads(find("--json", commit="cd" * 20, status=1).stdout)["run"] is None


def test_a_short_hash_or_a_branch(github, find, tmp_path):
    serve_runs(github, [a_run(1)])
    write_build(tmp_path / "store/1-linux", "a_lib_generic")
    github.files["/api/v3/repos/team/stack/commits/release/7"] = json.dumps({"sha": COMMIT}).encode()
    assert f"commit {COMMIT}" in find(commit="release/7").stdout
    assert "GitHub shows no commit abc123 in team/stack without a token" in find(commit="abc123", status=1).stderr


def test_therocks_buckets(github, minio, tmp_path, monkeypatch):
    for bucket in ("ci-artifacts", "ci-artifacts-external", "artifacts", "nightly-artifacts"):
        minio.bucket("GetObject", "ListBucket", name=f"therock-{bucket}")
    minio.bucket(name="therock-artifacts-external")
    therock = "ROCm/TheRock"
    cases = [
        (a_run(1, repository=therock), "therock-ci-artifacts/1-linux/"),
        (a_run(2, repository=therock, head="someone/TheRock"), "therock-ci-artifacts-external/ROCm-TheRock/2-linux/"),
        (a_run(3, repository="ROCm/rocm-systems"), "therock-ci-artifacts-external/ROCm-rocm-systems/3-linux/"),
        (a_run(4, day="2025-11-10", repository=therock), "therock-artifacts/4-linux/"),
        (a_run(5, repository=therock), "therock-nightly-artifacts/5-linux/"),
    ]
    for run, place in cases:
        if "nightly" in place:
            monkeypatch.setenv("RELEASE_TYPE", "nightly-bkc")
        repository, stem = run["repository"]["full_name"], f"run{run['id']}_lib_generic"
        workflow = "workflows/multi_arch_ci.yml/" if repository == therock else ""
        serve_runs(github, [run], f"/api/v3/repos/{repository}/actions/{workflow}runs")
        anyccl("artifact", "push", *write_build(tmp_path, stem), "--store", f"s3://{place}")
        assert (
            anyccl_json("artifact", "find", "--repo", repository, "--run-id", run["id"])["location"] == f"s3://{place}"
        )
        anyccl("artifact", "fetch", "--repo", repository, "--commit", COMMIT, "--flatten", "-o", tmp_path / stem)
        assert list(read_tree(tmp_path / stem)) == [stem]


def test_the_token_goes_only_to_its_own_server(github, find, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGIN", "from-gh")
    serve_runs(github, [])
    find(status=1)
    assert github.requests[-1].headers["Authorization"] == f"Bearer from-gh--hostname={github.url.partition('//')[2]}"

    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    with MockServer() as other:
        serve_runs(other, [a_run(1)], "/runs")
        write_build(tmp_path / "built", "a_lib_generic")
        other.publish(tmp_path / "built", "/1-linux")
        elsewhere = f"{other.url}/runs?head_sha={COMMIT}"
        github.faults[RUNS] = [
            Reply(301, headers={"Location": elsewhere}),
            Reply(200, b'{"workflow_runs": []}', {"Link": f'<{elsewhere}>; rel="next"'}),
        ]
        for _ in range(2):
            result = find("--store", other.url)
            assert "secret" not in result.stdout + result.stderr
    assert github.requests[-1].headers["Authorization"] == "Bearer secret"
    assert not any("Authorization" in asked.headers for asked in other.requests)


def test_rate_limits_and_faults(github, find, tmp_path):
    serve_runs(github, [a_run(1)])
    write_build(tmp_path / "store/1-linux", "a_lib_generic")
    limit = {"x-ratelimit-limit": 60, "x-ratelimit-remaining": 0}
    github.faults[RUNS] = [Reply(429, headers=limit | {"Retry-After": 1}), Reply(502), Reply(200, b'{"workflow_ru')]
    assert (
        "rate limit is used up without a token (set GITHUB_TOKEN, or run gh auth login); trying again in 1 s"
        in find().stderr
    )

    github.requests.clear()
    github.faults[RUNS] = [
        Reply(403, headers=limit | {"x-ratelimit-reset": int(time.time()) + 1800}),
        Reply(403, b'{"message": "Not accessible\\u001b[2J"}'),
    ]
    assert "try again in 30 minutes" in find(status=1).stderr
    assert "answered 403: Not accessible?[2J" in find(status=1).stderr
    assert len(github.requests) == 2
