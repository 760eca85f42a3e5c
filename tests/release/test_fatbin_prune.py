import platform
import random
import sys
from pathlib import Path

import pytest

import formats
from toolchain import MAIN, NVIDIA, after_strip_and_patchelf, fatbin, kernel_source, listing, load, run

pytestmark = pytest.mark.parsers

KINDS = {
    "library": ["-shared"],
    "packed relocations": ["-shared", "-Wl,-z,pack-relative-relocs"],
    "program": ["-pie"],
    "fixed program": ["-no-pie"],
}


def prune(path, *gpus):
    output = path.with_name(f"pruned-{path.name}")
    before = path.read_bytes()
    fatbin("prune", path, *(f"--keep={gpu}" for gpu in gpus), "-o", output)
    assert path.read_bytes() == before
    return output


def codes_in(path):
    return [formats.container_entries(u) if u[0] == 0x50 else formats.unbundle(u) for _, _, u in load(path)]


def only(units, *names):
    return [{name: unit[name] for name in kept.split()} for unit, kept in zip(units, names, strict=True)]


@pytest.fixture(scope="module")
def main(tools):
    (source := tools.new_path(".cpp")).write_text(MAIN)
    return source


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_copy_is_smaller_and_registers_what_was_kept(tools, hip_objects, cuda_objects, main, linker, kind):
    flags = KINDS[kind][: 1 if linker == "gold" else 2]
    original = tools.link([*hip_objects, *cuda_objects, main], *flags, linker=linker)
    expected = only(codes_in(original), "gfx942", "gfx942 gfx90a:xnack-", "gfx942 gfx90a", "sm_90", "compute_80")
    pruned = prune(original, "gfx942", "gfx90a:xnack-", "sm_90")
    assert pruned.stat().st_size < original.stat().st_size - 240_000
    assert pruned.stat().st_mode == original.stat().st_mode
    for copy in [pruned, *after_strip_and_patchelf(pruned)]:
        assert codes_in(copy) == expected
        assert copy.stat().st_size < original.stat().st_size - 200_000
    assert run("readelf", "--all", pruned).stderr == ""
    assert codes_in(prune(pruned, "gfx942", "sm_90")) == only(expected, *["gfx942"] * 3, "sm_90", "compute_80")
    fatbin("compare", original, pruned)


def test_objects_and_archives_still_link(tools, hip_objects, cuda_objects, tmp_path):
    whole = tools.link(hip_objects + cuda_objects, "-shared")
    expected = only(codes_in(whole), "", "gfx1100", "gfx1100", "sm_86", "sm_80")
    run("ld", "-r", *hip_objects, *cuda_objects, "-o", tmp_path / "all.o")
    run("ar", "qcs", tmp_path / "all.a", *hip_objects, *cuda_objects)
    wanted = [f"-Wl,-u,_Z{4 + len(name)}run_{name}Pc" for name in ("first", "second", "third", "fourth", "fifth")]
    for name in ("all.o", "all.a"):
        pruned = prune(tmp_path / name, "gfx1100", "sm_89")
        assert pruned.stat().st_size < (tmp_path / name).stat().st_size - 250_000
        assert codes_in(tools.link([pruned], "-shared", *wanted)) == expected


def test_relocatable_device_code_of_hip(tools):
    both = ["gfx942", "gfx1100"]
    objects = [tools.hip(kernel_source(name, 20_000), both, "-fgpu-rdc") for name in ("one", "two")]
    library = tools.link(objects, "-shared", hip_rdc=both)
    assert codes_in(prune(library, "gfx1100")) == only(codes_in(library), *["gfx1100"] * len(load(library)))
    objects = [prune(path, "gfx942") for path in objects]
    assert listing(objects[0]) == {"gfx942 bitcode": 1}
    assert listing(tools.link(objects, "-shared", hip_rdc=["gfx942"])) == {"gfx942 hsaco": 1}


def test_the_input_of_a_device_link_goes_unless_the_driver_needs_it(tools):
    targets = ["sm_80", "sm_90", "compute_90"]
    objects = [tools.cuda(kernel_source(name), targets, "-rdc=true") for name in ("one", "two")]
    library = tools.link([*objects, tools.cuda_device_link(objects, targets)], "-shared")
    assert listing(prune(library, "sm_90")) == {"sm_90 cubin": 1}
    assert load(prune(library, "sm_90"))
    assert listing(prune(library, "sm_80", "sm_120")) == {"sm_80 cubin": 1, "sm_90 ptx input": 2}
    assert listing(prune(objects[0], "sm_80")) == {"sm_80 cubin": 1}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_clang_reads_a_pruned_compressed_bundle(tmp_path, version):
    codes = {name: random.Random(name).randbytes(5000) for name in ("gfx942", "gfx1100")}
    (tmp_path / "unit").write_bytes(formats.compressed(formats.bundle(codes), version, "zlib"))
    pruned = prune(tmp_path / "unit", "gfx1100")
    assert formats.unbundle(pruned.read_bytes()) == {"gfx1100": codes["gfx1100"]}
    assert pruned.read_bytes()[4] == version
    if version < 3:  # clang 19 knows no later one.
        target, out = "--targets=hipv4-amdgcn-amd-amdhsa--gfx1100", tmp_path / "out"
        run("clang-offload-bundler-19", "--unbundle", "--type=o", target, f"--input={pruned}", f"--output={out}")
        assert out.read_bytes() == codes["gfx1100"]


def test_a_unit_with_no_wrapper_keeps_its_address(tools, tmp_path):
    units = [formats.bundle({"gfx942": bytes([i + 1]) * 100, "gfx950": b"x" * 400_000}) for i in range(3)]
    source = formats.assembly_for(units, tmp_path, wrapped=[0, 2])
    original = tools.link([source], "-shared")
    pruned = prune(original, "gfx942")
    assert pruned.stat().st_size < 100_000
    addresses = [
        [line for line in run("nm", path).stdout.splitlines() if "unit1" in line] for path in (original, pruned)
    ]
    assert addresses[0] == addresses[1]
    for copy in [pruned, *after_strip_and_patchelf(pruned)]:
        assert codes_in(copy) == [{"gfx942": b"\1" * 100}, {"gfx942": b"\3" * 100}]
        assert listing(copy) == {"gfx942 hsaco": 3}


@pytest.mark.parametrize(
    ("library", "gpu", "most_bytes", "function"),
    [
        (NVIDIA / "nccl/lib/libnccl.so.2", "sm_90", 90e6, "ncclGetVersion"),
        (
            Path(f"/usr/lib/{platform.machine()}-linux-gnu/librocrand.so.1"),
            "gfx90a:xnack-",
            16e6,
            "rocrand_get_version",
        ),
    ],
)
def test_real_libraries_still_load(tmp_path, library, gpu, most_bytes, function):
    pruned = tmp_path / library.name
    fatbin("prune", library, "--keep", gpu, "-o", pruned)
    assert pruned.stat().st_size < most_bytes
    assert {name.split()[0] for name in listing(pruned)} == {gpu}
    script = f"import ctypes, sys; v = ctypes.c_int(); ctypes.CDLL(sys.argv[1]).{function}(ctypes.byref(v)); print(v)"
    versions = {
        run(sys.executable, "-c", script, path).stdout for path in [library, pruned, *after_strip_and_patchelf(pruned)]
    }
    assert len(versions) == 1


def test_refusals_leave_everything_as_it_was(tools, hip_objects, tmp_path):
    library = tools.link(hip_objects, "-shared")
    (output := tmp_path / "out").write_text("precious")
    assert (
        "no code that gfx950 can run" in fatbin("prune", library, "--keep=gfx942,gfx950", "-o", output, status=1).stderr
    )
    assert "never changed" in fatbin("prune", library, "--keep=gfx942", "-o", library, status=1).stderr
    assert "not a regular file" in fatbin("prune", library, "--keep=gfx942", "-o", tmp_path, status=1).stderr
    damaged = bytearray(formats.compressed(formats.bundle({"gfx942": b"a", "gfx950": b"b"})))
    damaged[16] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    assert "its hash" in fatbin("prune", tmp_path / "damaged", "--keep=gfx942", "-o", output, status=1).stderr
    assert output.read_text() == "precious"
    output = tmp_path / "new folder" / "lib.so"
    assert "1 of 3 units had no code for gfx1100" in fatbin("prune", library, "--keep=gfx1100", "-o", output).stderr
