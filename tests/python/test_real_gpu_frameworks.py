"""With ANYCCL_TEST_GPU set: frameworks on their own NCCL back ends, with and without `anyccl exec`."""

import importlib.util
import os
import re
import sys
import textwrap

import pytest

from anyccl._spawn import free_port
from drop_in_jobs import ANYCCL
from support import EXAMPLES, ROOT, run

TORCH = """
    import os, signal, sys, time, torch, torch.distributed as dist
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    rank, data = dist.get_rank(), torch.arange(1001.0, device="cuda")
    dist.all_reduce(data)
    torch.cuda.synchronize()
"""

MESSAGES = """
    inbox, exchanged = torch.empty_like(data), torch.empty(6, device="cuda")
    dist.send(data + 1, 1) if rank == 0 else dist.recv(inbox, 0)
    swap = [dist.P2POp(dist.isend, inbox * rank, 1 - rank), dist.P2POp(dist.irecv, data, 1 - rank)]
    for work in dist.batch_isend_irecv(swap):
        work.wait()
    dist.all_to_all_single(exchanged, data[:6].clone())
    pair = dist.new_group([0, 1])
    dist.all_reduce(exchanged, group=pair)
    if rank == 0:
        print("result", data.sum().item(), exchanged.tolist())
    dist.destroy_process_group()
"""

CUPY = """
    import os, cupy, cupyx.distributed
    rank = int(os.environ["RANK"])
    comm = cupyx.distributed.init_process_group(2, rank, host="127.0.0.1", port=int(os.environ["PORT"]))
    data, out = cupy.arange(1001, dtype="float32") * (rank + 1), cupy.empty(2002, "float32")
    comm.all_reduce(data, data)
    comm.all_gather(data, out, 1001)
    total = float(out.sum())
    if rank == 0:
        print("result", total)
    comm.barrier()
    comm.stop()
"""

JAX = """
    import os, jax, numpy
    rank = int(os.environ["RANK"])
    address = "127.0.0.1:" + os.environ["PORT"]
    jax.distributed.initialize(address, 2, rank, local_device_ids=[0], coordinator_bind_address=address)
    psum = jax.pmap(lambda x: jax.lax.psum(x, "ranks"), axis_name="ranks")
    results = [psum(numpy.arange(1001.0)[None] * (rank + i)) for i in range(3)]
    sums = [float(numpy.asarray(each.addressable_data(0)).sum()) for each in results]
    if rank == 0:
        print("result", sums)
"""


def launch(folder, program, under_exec, check=True):
    """NCCL sends between the ranks through sockets, and so lets them share a GPU in any version."""
    port = str(free_port())
    environment = os.environ | {"PORT": port, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "ANYCCL_BACKEND": "direct"}
    environment["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "500"  # By default PyTorch waits a minute after an error.
    environment.pop("ANYCCL_NCCL_LIBRARY", None)
    command = [ANYCCL, "exec", "--report", folder / "report", "--"] if under_exec else []
    command += [ANYCCL, "run", "-n", 2, "--bind", "none", "--keep-going", "--", ROOT / "scripts" / "share-one-gpu"]
    return run(*command, sys.executable, *program, env=environment, check=check, timeout=150)


def script(*parts):
    return ["-c", "".join(textwrap.dedent(part) for part in parts)]


def example(name):
    return [EXAMPLES / "torch" / name, "--backend", "nccl", "--device", "cuda", "--steps", 3]


@pytest.mark.parametrize(
    ("program", "collectives"),
    [
        pytest.param(example("ddp.py"), ["all_reduce", "broadcast"], id="ddp"),
        pytest.param(example("fsdp.py"), ["all_gather", "reduce_scatter"], id="fsdp2"),
        pytest.param(script(TORCH, MESSAGES), ["send", "recv"], id="messages"),
        pytest.param(script(CUPY), ["all_reduce", "all_gather"], id="cupy"),
        pytest.param(
            script(JAX),
            ["all_reduce"],
            id="jax",
            marks=pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="it needs JAX"),
        ),
    ],
)
def test_a_framework_gets_the_same_results_from_our_kernels(tmp_path, program, collectives):
    plain, ours = (launch(tmp_path, program, under_exec) for under_exec in (False, True))
    results = [re.findall(r"loss \d+\.\d{4}|result .*", each.stdout) for each in (plain, ours)]
    assert results[0]
    assert results[0] == results[1]
    assert "anyccl:" not in ours.stderr
    for collective in collectives:
        assert re.search(rf"^{collective} .* direct$", (tmp_path / "report").read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("data = data[: 1001 - rank]", "count=1001, dtype=float32, op=sum) but rank 1 called all_reduce(count=1000"),
        ("rank == 1 and os.kill(os.getpid(), signal.SIGKILL)", "lost rank 1"),
    ],
    ids=["mismatch", "killed"],
)
def test_pytorch_reports_a_fault_and_never_gives_its_result(tmp_path, fault, words):
    steps = f"time.sleep(rank / 2)\n{fault}\ndist.all_reduce(data)\nprint('used', data.sum().item())"
    result = launch(tmp_path, script(TORCH, steps), True, check=False)
    assert result.returncode != 0
    assert "used" not in result.stdout
    assert re.search(f"anyccl: .*{re.escape(words)}", result.stderr)
    assert re.search(f"Last error:\n.*{re.escape(words)}", result.stderr)


@pytest.mark.parametrize("operator", ["SUM", "MAX"])
def test_pytorchs_hosts_compare_their_calls_with_no_setting(tmp_path, operator):
    two_hosts = 'import os\nos.environ["ANYCCL_HOST_ID"] = os.environ["RANK"]\ndel os.environ["ANYCCL_BACKEND"]'
    steps = f"""
        dist.all_reduce(data, dist.ReduceOp.{operator} if rank else dist.ReduceOp.SUM)
        for _ in range(50):
            dist.barrier()
            time.sleep(0.1)
        dist.destroy_process_group()
    """
    result = launch(tmp_path, script(two_hosts, TORCH, steps), True, check=operator == "SUM")
    assert ("anyccl:" in result.stderr) == (operator == "MAX")
    assert ("op=sum) but rank 1 called all_reduce(count=1001" in result.stderr) == (operator == "MAX")
