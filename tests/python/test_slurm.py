"""Jobs under a real Slurm, whose two nodes count as two hosts with fake GPUs."""

import shlex
import sys
from pathlib import Path

import pytest

from drop_in_jobs import ANYCCL, Jobs
from support import ROOT, run

TIMEOUT = 8
# This is longer than both the deadline and the silence after which a host counts as lost.
SUSPENSION = 25


def in_slurm(script, **options):
    return run(ROOT / "scripts/on-test-slurm", "bash", "-euc", script, timeout=120, **options)


@pytest.fixture
def on_two_nodes(tmp_path):
    """Runs a program of nccl_faulty_programs.py on three ranks under `anyccl exec`, and a script beside it."""

    def start(program, meanwhile=""):
        rank = 'export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS ANYCCL_HOST_ID=$SLURMD_NODENAME; exec "$@"'
        command = ["srun", "--nodes=2", "--ntasks=3", "--distribution=cyclic", "sh", "-c", rank, "-"]
        command += [ANYCCL, "exec", "--timeout", TIMEOUT, "--"]
        command += [sys.executable, Path(__file__).with_name("nccl_faulty_programs.py"), program]
        folders = {"CALLER_FOLDER": str(tmp_path), "ANYCCL_RENDEZVOUS_DIR": str(tmp_path / "shared")}
        script = f"{shlex.join(map(str, command))} &\n{meanwhile}\nwait $!"
        return in_slurm(script, env=Jobs("cuda", tmp_path).environment | folders, cwd=tmp_path)

    return start


def test_the_ranks_of_a_step_find_each_other():
    program = "import anyccl; print('sum', anyccl.init().all_reduce(bytearray([2]))[0])"
    assert (
        in_slurm(shlex.join(["srun", "--nodes=1", "--ntasks=3", sys.executable, "-c", program])).stdout == "sum 6\n" * 3
    )


def test_a_mismatch_between_nodes_is_named_on_all_ranks(on_two_nodes):
    assert on_two_nodes("mismatch_across_hosts").stdout.count("all_reduce(count=1000, dtype=float32, op=max)") == 3


def test_a_job_that_is_suspended_in_a_call_goes_on(on_two_nodes):
    meanwhile = f"""
        until [[ -e resumed-1 ]]; do sleep 0.1; done
        sleep 0.5
        job=$(squeue --noheader --format %A)
        scontrol suspend $job
        sleep {SUSPENSION}
        echo "stopped ranks: $(cat /proc/[0-9]*/stat | grep -c '(python.*) T ')"
        scontrol resume $job
        sleep 1
        touch resumed-job
        """
    result = on_two_nodes("suspended_while_waiting", meanwhile)
    assert "stopped ranks: 3" in result.stdout
    assert result.stdout.count("right sums") == 3
    assert "anyccl:" not in result.stderr
