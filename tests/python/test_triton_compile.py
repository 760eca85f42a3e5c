"""anyccl.triton with no GPU: the assembly for both vendors, misuse, and what happens around a launch."""

import concurrent.futures
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import CompilationError

import anyccl
import anyccl.triton as ccl
import fake_triton
import gather_matmul
import one_shot
import ring
import triton_kernels as kernels
from anyccl.triton._bitcode import BITCODE
from fake_triton import FUNCTION, MODULE, TARGETS, Heap, Tensor
from support import FULL, run_python

F32, F16, BF16, I32, I64 = map(Tensor, ("float32", "float16", "bfloat16", "int32", "int64"))
USES = {
    kernels.places: (F32, I64),
    kernels.move: (F32, F32, F32, F32, 100),
    kernels.atomics: (I32, I32, 128),
    kernels.signals: (I64,),
    kernels.barriers: (I32, I32),
    kernels.multicast: (BF16, BF16, BF16, 100, 128),
    kernels.block_all_reduce: (F32, F32, 100, "sum"),
    one_shot.all_reduce: (F32, F32, 4096, 1024),
    ring.pass_on: (F32, F32, F32, 5000, 2, 1024),
    gather_matmul.gather_matmul: (F16, F16, F16, F16, 256, 512, 1024, 64),
}
CALL = re.compile(r"^\s*(call|s_swappc)", re.MULTILINE)


@pytest.fixture
def gpu(request, monkeypatch, tmp_path_factory):
    """Triton remembers a device's target, so each target is a device of its own."""
    name = getattr(request, "param", "sm_90")
    driver = fake_triton.Driver(TARGETS[name])
    driver.device = list(TARGETS).index(name)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    return driver


both_vendors = pytest.mark.parametrize("gpu", TARGETS, indirect=True)
amd = pytest.mark.parametrize("gpu", ["gfx942"], indirect=True)


def compiled(gpu, kernel, *arguments, **facts):
    return kernel[(1,)](Heap(device=f"cuda:{gpu.device}", **facts), *arguments)


def assembly(*arguments, **facts):
    """Returns only the instructions, without directives, labels and comments."""
    code = compiled(*arguments, **facts).asm
    lines = (re.sub(r"\s+", " ", line).strip() for line in (code.get("ptx") or code["amdgcn"]).splitlines())
    return "\n".join(line for line in lines if line and not line.startswith((".", ";", "//", "$L")))


@both_vendors
def test_every_export_is_inlined_with_the_tables_signature(gpu):
    called = set()
    for kernel, arguments in USES.items():
        code = compiled(gpu, kernel, *arguments, has_multicast=True).asm
        called |= set(re.findall(r'symbol = "anyccl_(\w+)"', code["ttir"]))
        assert not CALL.search(code.get("ptx") or code["amdgcn"]), kernel
        assert set(re.findall(r"^@(\S+) = .*addrspace\(3\)", code["llir"], re.MULTILINE)) <= {"global_smem"}, kernel
        assert "nvshmem" not in code["llir"], kernel
        assert "alloca" not in code["llir"], kernel
    assert called == set(BITCODE.functions)


def test_nvidias_signals_and_atomics_have_system_scope(gpu):
    for kernel, arguments in USES.items():
        code = assembly(gpu, kernel, *arguments, has_multicast=True)
        ordered = re.findall(r"\b(?:atom\.|red\.|(?:ld|st)\.(?:relaxed|acquire|release))\S*", code)
        assert [name for name in ordered if ".sys." not in name and not name.startswith("red.and")] == [], kernel
    assert "red.release.sys.global.add.u64" in assembly(gpu, kernels.signal_only, "add")
    assert "ld.acquire.sys.global.b64" in assembly(gpu, kernels.signals, I64)
    for scope in ("cta", "gpu", "sys"):
        assert re.findall(r"fence\.\S+", assembly(gpu, kernels.fence_only, scope)) == [f"fence.acq_rel.{scope};"]


@amd
def test_amds_signals_have_system_scope_and_wait_for_the_write_back(gpu):
    for kernel, arguments in [*USES.items(), (kernels.signal_only, ("set",)), (kernels.signal_only, ("add",))]:
        code = assembly(gpu, kernel, *arguments)
        releases = re.findall(r"^buffer_wbl2 sc0 sc1$(.*?)^((?:flat|global)_(?:store|atomic)[^\n]*)", code, re.M | re.S)
        assert releases, kernel
        for between, write in releases:
            assert "s_waitcnt vmcnt(0)" in between, (kernel, write)
        if kernel is kernels.signal_only:
            assert all(write.endswith(" sc1" if "atomic" in write else " sc0 sc1") for _, write in releases)
            assert any("atomic_add" in write for _, write in releases) == (arguments == ("add",))
    waits = assembly(gpu, kernels.signals, I64)
    assert re.search(r"_load_dwordx2 .* sc0 sc1$", waits, re.MULTILINE)
    assert waits.count("buffer_inv sc0 sc1") >= 6


@both_vendors
def test_peer_pointers_keep_their_alignment_and_claim_no_more(gpu):
    def has_vector_loads(start):
        code = assembly(gpu, kernels.read_peer, F32, F32, start)
        return "ld.global.v4.b32" in code or "buffer_load_dwordx4" in code

    assert has_vector_loads(16)
    if gpu.target.backend == "cuda":  # AMD's vector loads need no alignment.
        assert not has_vector_loads(3)
        assert assembly(gpu, one_shot.all_reduce, *USES[one_shot.all_reduce]).count("ld.global.v4.b32") == 2 * 4


@ccl.jit
def wait_then_load(heap, x, out, steps, IN_LOOP: tl.constexpr):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    source = x + tile
    total = tl.zeros((32, 32), tl.float32)
    if IN_LOOP:
        for step in range(steps):
            ccl.wait(heap, 0, ">", step)
            values = tl.load(source + step * 1024)
            total = tl.dot(values, values, total)
    else:
        ccl.wait(heap, 0, ">", 0)
        total += tl.load(source)
    tl.store(out + tile, total)


@both_vendors
@pytest.mark.parametrize("in_loop", [False, True])
def test_triton_moves_no_load_above_a_wait(gpu, in_loop):
    code = compiled(gpu, wait_then_load, F16, F32, 100, in_loop).asm["ttgir"]
    steps = re.findall(r"anyccl_wait|tt\.load|buffer_load|async_copy_global", code)
    assert steps in (["anyccl_wait", "tt.load"], ["anyccl_wait", "buffer_load"])


def test_multimem_is_used_only_with_hardware_for_it(gpu):
    code = assembly(gpu, kernels.multicast, *USES[kernels.multicast], has_multicast=True)
    assert "multimem.ld_reduce.relaxed.sys.global.add.acc::f32.bf16x2" in code
    assert "multimem.st.relaxed.sys" in code
    assert "multimem" not in assembly(gpu, kernels.multicast, *USES[kernels.multicast])


def test_a_kernel_that_starts_early_waits_before_it_signals(gpu):
    def steps(**options):
        code = one_shot.all_reduce[(1,)](Heap(), *USES[one_shot.all_reduce], **options).asm["ptx"]
        return re.findall(r"griddepcontrol\.\w+|barrier\.sync", code)

    assert steps(launch_pdl=True)[:3] == ["griddepcontrol.wait", "griddepcontrol.launch_dependents", "barrier.sync"]
    assert set(steps()) == {"barrier.sync"}


def test_subnormals_are_the_users_choice(gpu):
    assert "bar" in kernels.fence_only[(1,)](Heap(), "sys", enable_reflect_ftz=False).asm["ptx"]


def test_the_network_route_links_nvshmem_and_prepares_each_module_once(gpu, tmp_path):
    library = Path(torch.__file__).parents[1] / "nvidia/nvshmem/lib/libnvshmem_host.so.3"
    heap = Heap(needs_network=True, library=str(library))
    for _ in range(2):
        code = kernels.move[(1,)](heap, *USES[kernels.move]).asm["ptx"]
    assert "nvshmemi_device_state_d" in code
    assert heap.prepared == [MODULE]
    with pytest.raises(anyccl.UnavailableError, match=r"libnvshmem_device\.bc is not beside"):
        compiled(gpu, kernels.signals, I64, needs_network=True, library=str(tmp_path / library.name))


@ccl.jit
def misuse(heap, x, CASE: tl.constexpr):
    tile = tl.arange(0, 16)
    if CASE == 0:
        ccl.signal(heap, tile, 0, 1)
    elif CASE == 1:
        ccl.peer_pointer(heap, x + tile, 0)
    elif CASE == 2:
        ccl.wait(heap, 0, "=>", 1)
    elif CASE == 3:
        ccl.signal(heap, 4, 0, 1)
    elif CASE == 4:
        ccl.signal(heap, 0, 0, 1.5)
    elif CASE == 5:
        ccl.barrier(x)
    elif CASE == 6:
        ccl.put(heap, x, x.to(tl.pointer_type(tl.int8)), 1, 0)
    elif CASE == 7:
        ccl.atomic_add(heap, x, 1, 0)
    elif CASE == 8:
        ccl.barrier(heap, -1)
    elif CASE == 9:
        ccl.all_reduce(heap, x.to(tl.pointer_type(tl.int16)), x.to(tl.pointer_type(tl.int16)), 1)
    elif CASE == 10:
        ccl.multicast_load_sum(heap, x, 100)
    else:
        ccl.get(heap, x, 0, 1, 0)


@pytest.mark.parametrize(
    ("case", "message"),
    list(
        enumerate(
            [
                "signal: `peer` is a tensor of shape [16]; expected a scalar integer",
                "peer_pointer: `symmetric` is a tensor of shape [16]; expected a scalar pointer",
                "wait: `compare` is '=>'; expected one of '==', '!=', '>', '>=', '<', '<='",
                "signal: `peer` is 4; expected a rank from 0 to 3",
                "signal: `value` is 1.5; expected a scalar integer",
                "barrier: `heap` is a pointer to fp32; expected the anyccl.Heap",
                "put: `source` is a pointer to int8; expected a pointer to fp32",
                "atomic_add: `symmetric` is a pointer to fp32; expected a pointer to an integer",
                "barrier: `index` is -1",
                "all_reduce: `source` is a pointer to int16",
                "multicast_load_sum: `block` is 100; expected a constant power of two",
                "get: `source` is 0; expected a scalar pointer",
            ]
        )
    ),
)
def test_misuse_fails_at_compile_time(gpu, case, message):
    with pytest.raises(CompilationError, match=re.escape(message)):
        compiled(gpu, misuse, F32, case)


def test_clusters_are_refused(gpu):
    with pytest.raises(CompilationError, match="needs num_ctas=1"):
        kernels.fence_only[(2,)](Heap(), "sys", num_ctas=2)


@ccl.jit
def specialised(heap, x, k):
    tiles = tl.make_tensor_descriptor(x, [128, k], [k, 1], [128, 64])
    total = tl.zeros((128, 128), tl.float32)
    for first in tl.range(0, k, 64, warp_specialize=True):
        tile = tiles.load([0, first])
        total = tl.dot(tile, tile.T, total)
    tl.store(x + tl.arange(0, 128), tl.sum(total, 0))
    ccl.barrier(heap)


@pytest.mark.skipif(not FULL, reason="it takes long to compile")
def test_specialised_warps_are_refused(gpu):
    gpu.target, gpu.device = GPUTarget("cuda", 100, 32), len(TARGETS)
    with pytest.raises(anyccl.UnsupportedError, match="need all warps"):
        compiled(gpu, specialised, F16, 1024)


def test_a_launch_gets_its_streams_context(gpu):
    heap = Heap()
    for gpu.stream in (0, 5):
        kernels.read_peer[lambda named: (named["start"], 2)](start=16, out=I32, x=F32, heap=heap)
    assert [(launch.grid, launch.stream, launch.arguments[0].context) for launch in gpu.launches] == [
        ((16, 2, 1), stream, heap.context(stream)) for stream in (0, 5)
    ]
    assert gpu.launches[0].arguments[1:] == (F32, I32, 16)
    assert heap.grid_checks == [(FUNCTION, 32, 128)]
    assert heap.prepared == []


def test_a_grid_that_cannot_be_resident_fails_at_launch(gpu):
    heap = Heap(resident_threads=1024)
    kernels.fence_only[(8,)](heap, "sys")
    with pytest.raises(anyccl.InvalidArgumentError, match=r"fence_only: 9 blocks do not fit.*check_grid=False"):
        kernels.fence_only[(3, 3)](heap, "sys")
    kernels.any_grid[(9,)](heap, I32)
    assert [launch.grid[0] for launch in gpu.launches] == [8, 9]


def test_a_heap_on_another_device_is_refused(gpu):
    with pytest.raises(anyccl.InvalidArgumentError, match="communicator is on cpu"):
        kernels.fence_only[(1,)](Heap(device="cpu"), "sys")
    with pytest.raises(anyccl.InvalidArgumentError, match=r"torch\.cuda\.set_device\(3\)"):
        kernels.fence_only[(1,)](Heap(device="cuda:3"), "sys")


def test_ordinary_kernels_are_unaffected(gpu):
    compiled(gpu, kernels.fence_only, "sys")
    assert [name for name, _ in kernels.ordinary[(1,)](I32).metadata.extern_libs] == ["libdevice"]


def test_the_bitcode_suits_the_gpu():
    assert BITCODE.file_for(GPUTarget("cuda", 120, 32))[0].name.startswith("anyccl_device_sm_")
    with pytest.raises(anyccl.UnavailableError, match=r"no bitcode for sm_61.*CMAKE_CUDA_ARCHITECTURES=61"):
        BITCODE.file_for(GPUTarget("cuda", 61, 32))
    with pytest.raises(anyccl.UnavailableError, match="ANYCCL_AMD_ARCHITECTURES=gfx906"):
        BITCODE.file_for(GPUTarget("hip", "gfx906", 64))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "install clang-19 or set LLVM_ROOT"),
        ({"llvm": 99}, r"is from LLVM 99, but Triton \S+ reads only that of LLVM 2\d and earlier. Upgrade Triton"),
        ({"version": 2}, "from another version of anyccl"),
    ],
)
def test_import_names_the_remedy(tmp_path, change, message):
    if change is not None:
        manifest = Path(shutil.copy(BITCODE.folder / "bitcode.json", tmp_path))
        manifest.write_text(json.dumps({**json.loads(manifest.read_text()), **change}))
    result = run_python("import anyccl.triton", env={**os.environ, "ANYCCL_BITCODE_DIR": str(tmp_path)}, check=False)
    assert re.search(f"ImportError: .*{message}", result.stderr)


@ccl.jit
def tunable(heap, key, CHOICE: tl.constexpr):
    tl.static_assert(CHOICE >= 0)
    ccl.fence(heap)


def autotune_on_threads(gpu, ranks, tuner_of, resident_threads=(1 << 16,) * 3):
    """Each rank's list of the choices that it has launched."""

    def work(comm):
        heap = Heap(comm=comm, resident_threads=resident_threads[comm.rank])
        heap.context = lambda stream: (1 << 41) + 16 * comm.rank
        for key in (32, 32):
            tuner_of(comm.rank)[(1,)](heap, key)
        return [launch.arguments[2] for launch in gpu.launches]

    with concurrent.futures.ThreadPoolExecutor(len(ranks)) as threads:
        return list(threads.map(work, ranks))


def test_all_ranks_pick_the_configuration_whose_slowest_rank_is_fastest(gpu, ranks):
    # Each rank has another favourite. Choice 4 is the best for all, but too large for rank 2.
    costs = [[1, 9, 9, 5, 0], [9, 1, 9, 4, 0], [9, 9, 1, 6, 0]]
    gpu.cost = lambda launch: costs[launch.arguments[0].context // 16 % 4][launch.arguments[2]]
    configs = [triton.Config({"CHOICE": choice}, num_warps=8 if choice == 4 else 4) for choice in range(-1, 5)]
    tuner = ccl.autotune(configs, ["key"], launches=2)(tunable)
    launched = autotune_on_threads(gpu, ranks, lambda rank: tuner, resident_threads=(256, 256, 128))
    assert launched == [[0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3]] * 3


def test_autotuning_refuses_what_cannot_work(gpu, ranks):
    def tuner(choice):
        return ccl.autotune([triton.Config({"CHOICE": choice})])(tunable)

    with pytest.raises(anyccl.MismatchError, match="different configurations"):
        autotune_on_threads(gpu, ranks, tuner)
    with pytest.raises(anyccl.InvalidArgumentError, match="no configuration works"):
        autotune_on_threads(gpu, ranks, lambda rank: tuner(-1))
    gpu.capturing = True
    with pytest.raises(anyccl.InvalidArgumentError, match="while a graph is captured"):
        tuner(0)[(1,)](Heap(comm=ranks[0]), 32)
    with pytest.raises(anyccl.InvalidArgumentError, match="no parameter `n`"):
        ccl.autotune([triton.Config({})], ["n"])(tunable)
    with pytest.raises(TypeError, match=r"goes above @anyccl\.triton\.jit"):
        ccl.autotune([triton.Config({})])(kernels.ordinary)
