"""PyTorch programs under `anyccl exec`."""

import json
import os
import shlex
import sys
import textwrap
from pathlib import Path

import pytest

from drop_in_jobs import Jobs
from support import FULL, run, run_job

HERE = Path(__file__).parent
EXEC = [sys.executable, "-m", "anyccl", "exec", "--"]

# These tests of PyTorch's look for Gloo's own words in an error's message.
COMPARE_GLOOS_WORDING = {
    "test_barrier_timeout_full_group",
    "test_barrier_timeout_group",
    "test_monitored_barrier_failure_order",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_wait_all_ranks",
}


def test_hugging_faces_libraries_give_gloos_results(tmp_path):
    def results(*prefix):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        output = run(*prefix, *torchrun, *meeting, HERE / "hugging_face_programs.py", tmp_path)
        return json.loads(output.stdout.splitlines()[-1])

    gloo, ours = results(), results(*EXEC)
    assert gloo.pop("backend") == ["gloo", "ProcessGroupGloo"]
    assert ours.pop("backend") == ["gloo", "Backend"]
    # A sum of two has no order, and so the bits are the same.
    assert ours == gloo
    assert ours["trainer"][-1] < ours["trainer"][0]
    assert "Haus" in ours["text"]


def test_a_group_is_ours_only_if_all_its_ranks_are_under_exec():
    script = """
        import os, sys
        rank = int(os.environ["RANK"])
        if rank != 0:
            os.environ["ANYCCL_REPLACE_GLOO"] = "1"
        import torch, torch.distributed as dist

        def is_ours(group):
            data = torch.ones(1)
            dist.all_reduce(data, group=group)
            assert (data.item(), dist.get_backend(group), group.name()) == (group.size(), "gloo", "gloo")
            assert type(group._get_backend(torch.device("cuda"))) is dist.ProcessGroupGloo
            return type(group._get_backend(torch.device("cpu"))) is not dist.ProcessGroupGloo

        dist.init_process_group("gloo")
        assert not is_ours(dist.group.WORLD)
        pair = dist.new_group([1, 2])
        if rank != 0:
            assert is_ours(pair)
            assert pair._get_backend(torch.device("cpu")).options._timeout == dist.default_pg_timeout
            pair.monitored_barrier()
            try:
                dist.all_reduce(torch.ones(rank), group=pair)
            except RuntimeError as error:
                os.write(1, str(error)[:14].encode())
        import torch.testing._internal.distributed.fake_pg
        with_plug_in = dist.new_group([1, 2], backend="cpu:gloo,cuda:fake")
        assert rank == 0 or type(with_plug_in._get_backend(torch.device("cpu"))) is dist.ProcessGroupGloo
        dist.barrier()
        dist.destroy_process_group()
        """
    output = run_job(3, script)
    assert output.stdout.count("ranks disagree") == 2
    assert output.stderr.count("anyccl: a process group stays on Gloo: not all of its ranks") == 2


@pytest.mark.timeout(3600 if FULL else 300)
def test_pytorchs_own_suite(tmp_path):
    def outcomes(prefix, names=()):
        run(*prefix, sys.executable, HERE / "pytorchs_suite.py", tmp_path / "report", *names)
        return json.loads((tmp_path / "report").read_text())

    ours = outcomes(EXEC)
    assert "passed" in ours.values()
    suspects = {name for name, text in ours.items() if text not in ("passed", "skipped")} - COMPARE_GLOOS_WORDING
    if suspects:
        # Some tests have deadlines of a fraction of a second, which a busy machine can miss.
        again, on_gloo = outcomes(EXEC, suspects), outcomes([], suspects)
        assert {name: text for name, text in again.items() if text != "passed" and on_gloo[name] == "passed"} == {}


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("mismatch_across_hosts", "op=sum) but rank 1 called all_reduce(count=1000, dtype=float32, op=max)"),
        ("right_sums_across_hosts", "right sums"),
    ],
)
def test_the_hosts_of_an_unchanged_program_compare_their_calls_through_its_store(tmp_path, program, words):
    """The collectives go to the fake RCCL, since PyTorch's own NCCL needs a GPU."""
    script = f"""
        import os, sys
        os.environ["ANYCCL_HOST_ID"] = "host-" + os.environ["RANK"]
        from torch.distributed import barrier, destroy_process_group, init_process_group
        init_process_group("gloo")
        sys.path.append({str(HERE)!r})
        import nccl_faulty_programs
        nccl_faulty_programs.{program}()
        if "right" in {words!r}:
            barrier()  # After a fault there is none, and yet the store must last until the other host has the verdict.
        destroy_process_group()
        """
    rank = shlex.join([sys.executable, "-c", textwrap.dedent(script)])
    # The usual cache folder has the adapter already.
    result = Jobs("hip", tmp_path).run(2, "sh", "-c", rank, ANYCCL_CACHE_DIR=os.environ["ANYCCL_CACHE_DIR"])
    assert result.stdout.count(words) == 2
    assert "right" not in words or result.stderr == ""
