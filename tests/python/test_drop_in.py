"""Unchanged programs under `anyccl exec`: what they get, and that they come to no harm."""

import json
import shlex

import pytest

from drop_in_jobs import COLLECTIVES, NVIDIA, ON_REAL_GPU, PROGRAMS
from support import FULL

on_nvidia = pytest.mark.parametrize("jobs", [NVIDIA], indirect=True)


def lines_of_anyccl(result):
    return [line for line in result.stderr.splitlines() if line.startswith("anyccl: ")]


def test_each_collective_takes_the_path_that_the_table_gives(jobs):
    jobs.store_table(3)
    assert not lines_of_anyccl(jobs.run(3, "every_collective"))
    each = dict.fromkeys(COLLECTIVES, 3) | {"all_reduce": 6, "broadcast": 6}
    assert jobs.calls("direct") == each | {"send": 6, "recv": 6}
    assert jobs.calls("vendor", "tuning table") == each
    assert ("all_gather", 1024, 3, "direct", "") in jobs.rows()


def test_the_vendor_back_end_uses_none_of_our_kernels(jobs):
    jobs.store_table(2)
    jobs.run(2, "every_collective", ANYCCL_BACKEND="vendor")
    assert {row[3:] for row in jobs.rows()} == {("vendor", "a rank asks for the vendor back end")}


def test_the_direct_back_end_needs_no_table(jobs):
    jobs.run(2, "every_collective", ANYCCL_BACKEND="direct")
    assert {row[3] for row in jobs.rows()} == {"direct"}
    jobs.run(2, "sums")
    assert jobs.calls("vendor", "anyccl tune") == {"all_reduce": 4}


@pytest.mark.skipif(ON_REAL_GPU, reason="only RCCL has this collective")
@pytest.mark.parametrize("jobs", ["hip"], indirect=True)
def test_rccls_own_collective_is_recorded_once(jobs):
    jobs.run(3, "uneven_all_to_all")
    assert jobs.calls("vendor") == {"all_to_all_v": 6}


def test_groups(jobs):
    jobs.store_table(2)
    jobs.run(2, "groups")
    assert jobs.calls("direct") == {"all_reduce": 10, "send": 4, "recv": 4}
    assert jobs.calls("vendor", "fuses") == {"all_reduce": 12}
    assert jobs.calls("vendor", "itself") == {"send": 4, "recv": 4}


def test_graphs_on_any_streams(jobs):
    jobs.store_table(2)
    jobs.run(2, "graphs")
    assert jobs.calls("direct") == jobs.calls("vendor") == {"all_reduce": 12}


def test_an_operator_of_the_librarys_may_be_gone_before_its_group_ends(jobs):
    jobs.run(2, "operators", ANYCCL_BACKEND="direct")
    assert jobs.calls("vendor", "PreMulSum") == {"all_reduce": 4}


@on_nvidia
def test_configs_suspension_registration_and_windows(jobs):
    jobs.store_table(2)
    jobs.run(2, "newer_functions")
    assert jobs.calls("vendor", "its config") == {"all_reduce": 2}
    # A buffer that one rank has registered changes nothing, but a window does.
    assert [row[1:4] for row in jobs.rows() if row[1] < 4096 and "config" not in row[4]] == [
        (256, 6, "direct"),
        (512, 2, "direct"),
        (1024, 2, "vendor"),
    ]


@on_nvidia
def test_limits_on_blocks_are_respected(jobs):
    jobs.environment.pop("NCCL_MAX_CTAS", None)
    jobs.store_table(2)
    jobs.run(2, "configured", "policy", 2)
    assert not jobs.calls("direct")
    jobs.run(2, "configured", "max_blocks", 2, ANYCCL_AUTOTUNE="1", ANYCCL_BACKEND="direct", FAKE_GPU_MOST_BLOCKS="2")
    assert jobs.calls("direct") == {"all_reduce": 4}
    assert list((jobs.folder / "cache" / "tuning").glob("*-2-blocks.txt"))


@pytest.mark.parametrize("how", ["grouped", "non_blocking", "threads", "init_all"])
def test_ranks_in_one_process(jobs, how):
    jobs.environment.update(CUDA_MODULE_LOADING="EAGER", CUDA_DEVICE_MAX_CONNECTIONS="32")  # For threads on one GPU.
    jobs.store_table(1, "one_process", how)
    jobs.run(1, "one_process", how)
    assert jobs.calls("direct") == jobs.calls("vendor", "tuning table") == {"all_reduce": 2}


def test_creation_with_several_ids(jobs):
    jobs.run(2, "scalable", ANYCCL_BACKEND="direct")
    assert jobs.calls("direct") == {"all_reduce": 4}


@pytest.mark.parametrize("blocking", [1, 0])
def test_splits(jobs, blocking):
    jobs.store_table(3, "splits", blocking)
    jobs.run(3, "splits", blocking)
    assert jobs.calls("direct") == jobs.calls("vendor", "tuning table") == {"all_reduce": 9}


@on_nvidia
@pytest.mark.parametrize("program", ["watched_split", "asks_late"])
def test_the_program_sees_the_states_that_the_library_would_give(jobs, program):
    assert not lines_of_anyccl(jobs.run(2, program, ANYCCL_BACKEND="direct"))
    assert jobs.calls("direct") == {"all_reduce": 4}


def test_calls_start_in_the_librarys_order(jobs):
    jobs.store_table(2)
    jobs.run(2, "orders")
    assert jobs.calls("direct") == {"all_reduce": 4, "send": 1, "recv": 1}


@on_nvidia
@pytest.mark.parametrize(("how", "backend"), [("exit", "direct"), ("exit", "vendor"), ("destroy", "vendor")])
def test_a_rank_that_has_done_its_part_is_not_lost(jobs, how, backend):
    assert not lines_of_anyccl(jobs.run(3, "early_leaver", how, ANYCCL_BACKEND=backend))


def test_an_abort_after_the_last_call_disturbs_nobody(jobs):
    assert not lines_of_anyccl(jobs.run(2, "abort_when_done", ANYCCL_BACKEND="direct"))


@on_nvidia
def test_a_rank_that_comes_long_after_the_deadline_still_attaches(jobs):
    result = jobs.run(
        2, "late_rank", 60 if FULL else 4, ANYCCL_BACKEND="direct", ANYCCL_TIMEOUT="30" if ON_REAL_GPU else "2"
    )
    assert not lines_of_anyccl(result)
    assert jobs.calls("direct") == {"all_reduce": 4}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("unset LD_PRELOAD", "are not under `anyccl exec`"),
        ("export ANYCCL_HOST_ID=other", "are on other hosts"),
        ("export ANYCCL_TIMEOUT=soon", ""),
        ("unset ANYCCL_BACKEND", "with the same settings"),
        ("export ANYCCL_DIRECT_TUNING=blocks=1", "disagree on ANYCCL_DIRECT_TUNING"),
    ],
)
@on_nvidia
def test_all_ranks_pass_through_if_one_cannot_attach(jobs, change, reason):
    program = shlex.join(map(str, [*PROGRAMS, "every_collective"]))
    # Without the drop-in, the rank needs the loader to find the library that the others wrap.
    script = (
        f'[ $RANK = 1 ] && {change}; LD_LIBRARY_PATH=$(dirname "$ANYCCL_NCCL_LIBRARY"):$LD_LIBRARY_PATH exec {program}'
    )
    lines = lines_of_anyccl(jobs.run(3, "sh", "-c", script, ANYCCL_BACKEND="direct"))
    assert len(lines) == (2 if "HOST_ID" in change or "BACKEND" in change else 1)
    assert "a communicator of 3 ranks runs on the library alone" in lines[0]
    assert reason in lines[0]
    assert all(why.startswith("not attached") for *_, why in jobs.rows())


@pytest.mark.parametrize("peer_access", ["granted", "refused"])
def test_fixed_bits_at_every_size_and_in_groups_and_graphs(jobs, peer_access):
    result = jobs.run(3, "fixed_bits", flags=["--deterministic"], FAKE_GPU_PEER_ACCESS=peer_access)
    assert result.stdout.count("all_reduce is refused, because fixed bits are asked for") == 3
    assert "PreMulSum" in result.stdout
    assert not jobs.calls("vendor")


def test_fixed_bits_across_hosts(jobs):
    program = shlex.join(map(str, [*PROGRAMS, "fixed_bits"]))
    script = f"export ANYCCL_HOST_ID=$((RANK / 2)); exec {program}"
    jobs.run(3, "sh", "-c", script, flags=["--deterministic"], ANYCCL_RENDEZVOUS_DIR=str(jobs.folder))
    assert not jobs.calls("vendor")


@pytest.mark.skipif(ON_REAL_GPU, reason="the real library would be left with calls that do not pair up")
def test_a_host_that_does_not_ask_for_fixed_bits_is_suspected(jobs):
    program = shlex.join(map(str, [*PROGRAMS, "fixed_bits"]))
    script = f"export ANYCCL_HOST_ID=$RANK; [ $RANK = 1 ] && unset ANYCCL_DETERMINISTIC; exec {program}"
    flags = ["--deterministic", "--timeout", 2]
    result = jobs.run(2, "sh", "-c", script, flags=flags, check=False, ANYCCL_RENDEZVOUS_DIR=str(jobs.folder))
    assert "check that all hosts run under `anyccl exec --deterministic`" in result.stderr


@pytest.mark.parametrize(
    ("script", "reason"),
    [("export ANYCCL_BACKEND=vendor", "asks for the vendor back end"), ("export ANYCCL_HOST_ID=$RANK", "other hosts")],
)
def test_fixed_bits_are_refused_by_name_where_our_kernels_cannot_run(jobs, script, reason):
    program = shlex.join(map(str, [*PROGRAMS, "refused_sum"]))
    result = jobs.run(2, "sh", "-c", f"{script}; exec {program}", flags=["--deterministic"])
    assert result.stdout.count("got 4: all_reduce") == result.stdout.count(reason) == 2


@on_nvidia
def test_a_trace_shows_the_programs_calls(jobs):
    jobs.run(2, "groups", ANYCCL_TRACE=str(jobs.folder / "trace.json"))
    events = json.loads((jobs.folder / "trace.json").read_text().rstrip().rstrip(",]") + "]")
    assert {event["name"] for event in events if event["ph"] == "X"} == {"group", "all_reduce"}
