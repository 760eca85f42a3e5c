"""The faults of unchanged programs under `anyccl exec`."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from drop_in_jobs import ANYCCL, NVIDIA, ON_REAL_GPU
from support import eventually, run

on_nvidia = pytest.mark.parametrize("jobs", [NVIDIA], indirect=True)
on_both_paths = pytest.mark.parametrize("backend", ["vendor", "direct"])
COUNT = 1000


@pytest.fixture(autouse=True)
def faulty_programs(jobs):
    jobs.programs = [sys.executable, Path(__file__).with_name("nccl_faulty_programs.py")]


@pytest.mark.parametrize(
    ("what", "backend", "first", "second"),
    [
        ("count", "vendor", "count=1000,", "count=1001,"),
        ("count", "direct", "count=1000,", "count=1001,"),
        ("empty", "vendor", "count=1000,", "count=0,"),
        ("type", "direct", "float32", "int32"),
        ("operator", "vendor", "op=sum", "op=premul_sum"),
        ("root", "vendor", "root=1", "root=0"),
        ("message", "direct", "recv(count=1000,", "send(count=1001,"),
        ("group", "vendor", "count=1000,", "count=1001,"),
    ],
)
def test_a_mismatch_is_named_with_both_calls(jobs, what, backend, first, second):
    result = jobs.run(2, "mismatch", what, COUNT, ANYCCL_BACKEND=backend)
    told = result.stdout.splitlines()
    assert sorted(line[:28] for line in told) == [f"rank {rank} got 5: ranks disagree" for rank in (0, 1)]
    assert all(first in line and second in line for line in told)
    assert result.stderr.count("anyccl: ranks disagree") == 2


@on_both_paths
def test_a_program_that_never_asks_is_ended_before_it_uses_a_mismatched_result(jobs, backend):
    result = jobs.run(2, "mismatch", "count", COUNT, "never", ANYCCL_BACKEND=backend, check=False)
    assert result.returncode == 1
    assert "used" not in result.stdout
    assert result.stderr.count("ending the process") == 1


@on_both_paths
@pytest.mark.parametrize("way", ["eager", "graph"])
def test_a_program_that_never_asks_is_ended_when_a_rank_dies(jobs, backend, way):
    result = jobs.run(2, "never_asks", COUNT, way, ANYCCL_BACKEND=backend, check=False)
    assert "used" not in result.stdout
    assert result.stderr.count("anyccl: lost rank 1") == result.stderr.count("ending the process") == 1


@pytest.mark.skipif(ON_REAL_GPU, reason="only a fake GPU can be denied peer access")
@pytest.mark.parametrize("program", [("asks", "killed", COUNT), ("never_asks", COUNT, "graph")])
def test_a_dead_rank_is_named_where_the_library_moves_the_values_for_fixed_bits(jobs, program):
    variables = {"FAKE_GPU_PEER_ACCESS": "refused", "ANYCCL_LOG": "1"}
    result = jobs.run(2, *program, flags=["--deterministic"], check=False, **variables)
    assert "anyccl's own reductions over" in result.stderr
    assert "Traceback" not in result.stderr
    assert "used" not in result.stdout
    assert "anyccl: lost rank 1" in result.stderr
    assert ("ending the process" in result.stderr) == (program[0] == "never_asks")


@on_both_paths
@pytest.mark.parametrize(("how", "words"), [("killed", "lost rank 1"), ("stuck", "waiting for rank 1")])
def test_a_program_that_asks_gets_the_fault_and_ends_the_work_itself(jobs, backend, how, words):
    result = jobs.run(2, "asks", how, COUNT, flags=["--timeout", 3], ANYCCL_BACKEND=backend, check=False)
    assert "Traceback" not in result.stderr
    assert "ending the process" not in result.stderr
    assert result.stdout.startswith("rank 0 got 6: ")
    assert words in result.stdout
    assert "all_reduce(count=1000, dtype=float32, op=sum)" in result.stdout
    assert result.stderr.count(words) == 1


@on_both_paths
def test_a_programs_own_abort_names_the_rank_that_it_waited_for(jobs, backend):
    result = jobs.run(2, "gives_up", COUNT, ANYCCL_BACKEND=backend)
    assert "rank 0 gave up in #3 all_reduce(count=1000, dtype=float32, op=sum), waiting for rank 1" in result.stderr


@on_nvidia
def test_an_abort_does_not_end_a_peer_that_has_nothing_at_stake(jobs):
    assert jobs.run(2, "cancels_a_receive", ANYCCL_BACKEND="direct").stderr.count("anyccl: ") == 1


@pytest.mark.parametrize("tuning", ["", "packets_to=0"])
def test_an_aborted_rank_sends_no_spoiled_result_on(jobs, tuning):
    result = jobs.run(2, "aborts_a_replay", COUNT, ANYCCL_BACKEND="direct", ANYCCL_DIRECT_TUNING=tuning, check=False)
    assert "used" not in result.stdout
    assert "Traceback" not in result.stderr
    assert result.stderr.count("ending the process") == 1


@on_nvidia
def test_a_kernel_that_has_passed_the_deadline_stays_blocked(jobs):
    result = jobs.run(2, "collects_and_waits", flags=["--timeout", 3], ANYCCL_BACKEND="direct")
    assert "timed out" in result.stdout
    assert "used" not in result.stdout


@pytest.mark.parametrize(("jobs", "how"), [(NVIDIA, "revoke"), (NVIDIA, "shrink")], indirect=["jobs"])
def test_survivors_shrink_and_attach_again(jobs, how):
    result = jobs.run(3, "recovers", how, ANYCCL_BACKEND="direct", check=False)
    assert result.stdout.count("lost rank 1") == 2
    assert "Traceback" not in result.stderr
    assert not jobs.calls("vendor")
    assert jobs.calls("direct")["all_reduce"] >= 2 * 5


@on_nvidia
def test_the_policy_can_end_a_program_that_would_ask(jobs):
    result = jobs.run(2, "mismatch", "count", COUNT, "never", ANYCCL_ON_FAULT="exit", check=False)
    assert "because ANYCCL_ON_FAULT is 'exit'" in result.stderr


@on_nvidia
def test_status_names_the_rank_that_holds_up_a_live_job(jobs):
    command, environment = jobs.command(2, "waits_for_a_look")
    meeting = jobs.folder / "run-1"
    with subprocess.Popen(command, env=environment) as job:
        try:
            eventually((meeting / "queued-0").exists)

            def is_named():
                found = json.loads(run(ANYCCL, "status", "--json", check=False).stdout)["communicators"]
                return any(each["culprits"] == [1] and "count=101" in each["explanation"] for each in found)

            eventually(is_named)
        finally:
            job.terminate()


@pytest.mark.skipif(ON_REAL_GPU, reason="the fake is told to hang")
@on_nvidia
def test_a_destroy_that_hangs_in_the_library_is_not_silent(jobs):
    command, environment = jobs.command(1, "destroys", flags=["--timeout", 2], FAKE_NCCL_HANG="ncclCommDestroy")
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as job:
        try:
            assert "has waited 2 s in the library's ncclCommDestroy" in job.stderr.readline()
        finally:
            job.terminate()


@on_nvidia
def test_dumps_explain_a_job_that_has_died(jobs):
    jobs.run(2, "mismatch", "count", COUNT, "never", ANYCCL_DUMP_DIR=str(jobs.folder / "dumps"), check=False)
    merged = json.loads(run(ANYCCL, "status", "--merge", jobs.folder / "dumps", "--json", check=False).stdout)
    assert [each["verdict"] for each in merged["communicators"]] == ["mismatch"]


@on_nvidia
@pytest.mark.parametrize(
    ("program", "words"),
    [
        (["mismatch_across_hosts"], "called all_reduce(count=1000, dtype=float32, op=max)"),
        (["late_across_hosts"], "on host-0) last called #1 all_reduce"),
    ],
)
def test_hosts_compare_their_calls_through_a_folder(jobs, program, words):
    script = f"export ANYCCL_HOST_ID=host-$((RANK % 2)); exec {shlex.join(map(str, [*jobs.programs, *program]))}"
    result = jobs.run(3, "sh", "-c", script, flags=["--timeout", 6], ANYCCL_RENDEZVOUS_DIR=str(jobs.folder / "shared"))
    assert result.stdout.count(words) == 3
    assert "unchecked" not in result.stderr


@on_nvidia
@pytest.mark.parametrize(
    ("folder", "words"),
    [("own-$RANK", "for 1 of 2 ranks: their hosts have never written to the folder"), ("report/below", "until the")],
    ids=["not shared", "not writable"],
)
def test_a_folder_that_is_no_channel_is_pointed_out(jobs, folder, words):
    program = shlex.join(map(str, [*jobs.programs, "right_sums_across_hosts", 12]))
    script = f"ANYCCL_HOST_ID=$RANK ANYCCL_RENDEZVOUS_DIR={jobs.folder}/{folder} exec {program}"
    result = jobs.run(2, "sh", "-c", script)
    assert result.stdout.count("right sums") == 2
    assert re.search(f"calls on different hosts are not compared.*{words}", result.stderr)


@on_nvidia
def test_the_report_names_a_slow_rank(jobs):
    jobs.run(2, "slow_rank_1")
    lines = [line for line in (jobs.folder / "report").read_text().splitlines() if line.startswith("# communicator ")]
    assert len(lines) == 1
    assert ", 2 ranks: rank 1 is slow: rank 1 is last in " in lines[0]
    assert jobs.calls("vendor") == {"all_reduce": 100}
