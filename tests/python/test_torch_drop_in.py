"""The drop-in beside the real NCCL of a PyTorch wheel. It needs no GPU, and runs with the oldest and newest PyTorch."""

import os
import re
import sys
import textwrap
from pathlib import Path

import nvidia.nccl
import pytest

from drop_in_jobs import ANYCCL
from support import FAKES, ROOT, run

WHEEL = Path(next(iter(nvidia.nccl.__path__)))
# `./dev test` sets this to the folder of the newest NCCL's wheel, which may be newer than any PyTorch's.
NEWEST = Path(os.environ.get("ANYCCL_TEST_NEWEST_NCCL", WHEEL))

# These are one-sided, so no other rank makes a call to compare them with.
NOT_RECORDED = {"ncclPutSignal", "ncclSignal", "ncclWaitSignal"}

SCRIPT = """
    import ctypes, os, torch
    ours = ctypes.CDLL("libnccl.so.2")
    ours.anyccl_drop_in_wraps.restype = ctypes.c_char_p
    print(os.path.realpath(ours.anyccl_drop_in_wraps().decode()))
    print(len({line.split()[-1] for line in open("/proc/self/maps") if "libnccl.so" in line}))
    version = ctypes.c_int()
    ours.ncclGetVersion(ctypes.byref(version))
    print(version.value)
    # Without a GPU the real library refuses, and its own words must come through.
    ours.ncclGetLastError.restype = ctypes.c_char_p
    print(ours.ncclAllReduce(None, None, ctypes.c_size_t(1), 7, 0, None, None), ours.ncclGetLastError(None).decode())
"""


@pytest.mark.parametrize("wheel", [WHEEL, NEWEST], ids=["own", "newest"])
def test_pytorch_binds_to_the_drop_in_for_its_library(tmp_path, wheel):
    library = wheel / "lib" / "libnccl.so.2"
    environment = os.environ | {
        "ANYCCL_CACHE_DIR": str(tmp_path),
        "LD_BIND_NOW": "1",
        "LD_DEBUG": "bindings",
        "LD_DEBUG_OUTPUT": str(tmp_path / "log"),
    }
    environment["ANYCCL_NCCL_LIBRARY"] = str(library) if wheel != WHEEL else ""
    result = run(ANYCCL, "exec", "--", sys.executable, "-c", textwrap.dedent(SCRIPT), env=environment)
    wrapped, files, version, refusal = result.stdout.splitlines()
    header = (wheel / "include" / "nccl.h").read_text()
    assert wrapped == str(library.resolve())
    assert wheel != WHEEL or files == "2"
    assert f"#define NCCL_VERSION_CODE {version}" in header
    assert re.match("4 .*comm argument is NULL", refusal)
    bindings = run("sh", "-c", f"grep -h 'libtorch_cuda.* symbol .nccl' {tmp_path}/log.*; rm {tmp_path}/log.*").stdout
    targets = {name: target for target, name in re.findall(r" to (\S+) .*`(\w+)'", bindings)}
    assert "anyccl-drop-in" in targets["ncclAllReduce"]
    assert targets["ncclGetVersion"] == wrapped


def declared_functions():
    header = re.sub(r"/\*.*?\*/", "", (NEWEST / "include" / "nccl.h").read_text(), flags=re.DOTALL)
    return dict(re.findall(r"ncclResult_t\s+(nccl\w+)\(([^;]*)\);", header))


def test_each_function_of_the_newest_header_that_queues_work_or_makes_a_communicator_is_wrapped():
    functions = declared_functions()
    needed = {name for name, parameters in functions.items() if re.search(r"cudaStream_t|ncclComm_t\s*\*", parameters)}
    assert {"ncclAllReduce", "ncclCommSplit"} <= needed
    exported = run("nm", "-D", "--defined-only", FAKES.parent / "anyccl" / "drop-in" / "libnccl.so.2").stdout.split()
    assert needed - set(exported) <= NOT_RECORDED


def test_the_drop_ins_structs_are_those_of_the_newest_header(tmp_path):
    pairs = {
        "CommConfig": ("ncclConfig_t", {"max_blocks": "maxCTAs", "net_name": "netName", "block_policy": "CTAPolicy"}),
        "CallConfig": (
            "ncclCollConfig_t",
            {
                "extensions": "ext",
                "min_blocks": "minCTAs",
                "max_blocks": "maxCTAs",
                "nvls_blocks": "nvlsCTAs",
                "cluster_size": "cgaClusterSize",
                "algorithms": "algSelection",
                "block_policy": "CTAPolicy",
                "launch_event": "launchCompletionEvent",
            },
        ),
    }
    checks = [
        f"offsetof({ours}, {a}) == offsetof({theirs}, {b})"
        for ours, (theirs, names) in pairs.items()
        for a, b in names.items()
    ]
    checks += [
        "sizeof(CallConfig) == sizeof(ncclCollConfig_t)",
        "sizeof(UniqueId) == sizeof(ncclUniqueId)",
        "ncclNumTypes == 12",
        "ncclNumOps == 5",
    ]
    checks += [
        "kZeroBlocksPolicy == NCCL_CTA_POLICY_ZERO",
        "kShrinkAbort == NCCL_SHRINK_ABORT",
        "kNoColor == NCCL_SPLIT_NOCOLOR",
        "kUnset == NCCL_CONFIG_UNDEF_INT",
    ]
    checks += [
        f"int(k{name}) == nccl{name}"
        for name in ("SystemError", "InvalidArgument", "InvalidUsage", "RemoteError", "InProgress")
    ]
    for name, text in {
        "cuda_runtime.h": "using cudaStream_t = void*; using cudaEvent_t = void*;",
        "cuda_fp16.h": "",
    }.items():
        (tmp_path / name).write_text(text)
    source = '#include "drop_in/library/nccl_abi.hpp"\n#include <nccl.h>\nusing namespace anyccl::drop_in;\n'
    source += "".join(f"static_assert({check});\n" for check in checks)
    run(
        "g++",
        "-std=c++20",
        "-fsyntax-only",
        "-I",
        ROOT / "src",
        "-I",
        NEWEST / "include",
        "-I",
        tmp_path,
        "-xc++",
        "-",
        input=source,
    )
