"""GPU code is found wherever it lies and whatever holds it, and `prune` says what it had to leave."""

import random
import struct

import pytest
import zstandard

import formats
from formats import container
from toolchain import NVIDIA, fatbin, fatbin_json, kernel_source, leftovers, listing, load, run

pytestmark = pytest.mark.parsers

NOISE = random.Random(0).randbytes(1001)


@pytest.fixture(scope="module")
def forms(tools):
    """Each form of GPU code as its compiler writes it, and what it holds."""
    source = kernel_source("k")
    ptx = tools.cuda(source, ["compute_80"], "-ptx", "-o", "unit.o")
    cubins = {name: tools.new_path(".cubin") for name in ("sm_80", "sm_90a", "sm_120")}
    for name, path in cubins.items():
        run(NVIDIA / "cu13/bin/ptxas", f"-arch={name}", "-o", path, "--input-as-string", ptx.read_text())
    bundle = tools.hip(source, ["gfx942", "gfx90a:xnack+", "gfx1100"], "--cuda-device-only", "-o", "unit.o")
    codes = formats.unbundle(bundle.read_bytes())
    of_bundle = {f"{name} hsaco": 1 for name in codes}
    return [
        (ptx.read_bytes() + b"\0", {"sm_80 ptx": 1}),
        *((path.read_bytes(), {f"{name} cubin": 1}) for name, path in cubins.items()),
        (zstandard.compress(ptx.read_bytes()), {"sm_80 ptx": 1}),
        (zstandard.compress(cubins["sm_90a"].read_bytes()), {"sm_90a cubin": 1}),
        *((code, {f"{name} hsaco": 1}) for name, code in codes.items()),
        (bundle.read_bytes(), of_bundle),
        (formats.compressed(bundle.read_bytes()), of_bundle),
        (container("sm_75", "compute_120"), {"sm_75 cubin": 1, "sm_120 ptx": 1}),
    ]


def library_with(tools, content, section, *objects):
    data, source = tools.new_path(".bin"), tools.new_path(".s")
    data.write_bytes(content)
    source.write_text(f'.section {section},"a"\n.globl data\ndata: .incbin "{data}"\n.section .note.GNU-stack,""\n')
    return tools.link([source, *objects], "-shared")


def test_each_form_alone_and_among_other_data(tools, forms, tmp_path):
    path = tmp_path / "file"
    for content, expected in forms:
        for whole in (content, b"MZ" + NOISE + content + NOISE):
            path.write_bytes(whole)
            assert listing(path) == expected
        path.write_bytes(content)
        run("ar", "qcS", archive := tools.new_path(".a"), path)
        assert listing(archive) == expected


@pytest.mark.parametrize("section", [".rodata", ".ldata", ".cask_resource"])
def test_embedded_code_is_listed_and_left_as_it_is(tools, forms, cuda_objects, tmp_path, section):
    content = NOISE.join(content for content, _ in forms)
    library = library_with(tools, content, section, *cuda_objects)
    (embedded,) = fatbin_json("list", library)["files"][0]["embedded"]
    assert (embedded["section"], embedded["units"]) == (section, len(forms))
    assert f"embedded in {section}: {len(forms)} units" in fatbin("list", library).stdout
    assert "partly covered" in fatbin("list", library, "--require=gfx942").stdout

    pruned = tmp_path / "pruned.so"
    report = fatbin_json("prune", library, "--keep=sm_90", "-o", pruned)
    assert leftovers(report) == {library.name: [("embedded", section)]}
    assert 0 < report["bytes_left"] < len(content)
    assert content in pruned.read_bytes()
    assert pruned.stat().st_size < library.stat().st_size - 100_000
    assert len(load(pruned)) == len(cuda_objects)
    assert f"code that is embedded in {section}" in fatbin("prune", library, "--keep=sm_90", "-o", pruned).stdout


def test_what_cannot_be_taken_out_is_reported(tmp_path):
    words = " ".join(str(number**2) for number in range(20_000)).encode()
    (bundle := tmp_path / "bundle").write_bytes(
        formats.compressed(formats.bundle({"gfx942": words, "gfx950": b"x" * 100}), level=19)
    )
    report = fatbin_json("prune", bundle, "--keep=gfx942", "-o", tmp_path / "out")
    assert leftovers(report) == {"bundle": [("indivisible", "")]}
    units = [formats.bundle({"gfx942": b"a", "gfx950": words})] * 2
    run("gcc", "-c", formats.assembly_for(units, tmp_path, wrapped=[]), "-o", unmovable := tmp_path / "units.o")
    report = fatbin_json("prune", unmovable, "--keep=gfx942", "-o", tmp_path / "out")
    assert leftovers(report) == {"units.o": [("zeros", "")]}


def test_magic_numbers_alone_are_no_gpu_code(tools):
    starts = [container("sm_90")[:8], formats.MAGIC, b"CCOB\2\0\1\0", b"\x10\xff\x10\xad\1\0\0\0", b"\x7fELF\2\1\1"]
    starts += [b"\x28\xb5\x2f\xfd", zstandard.compress(b"other data")]
    template = b".version 8.0\n.target sm_90\n.address_size 64\n\0"
    assert listing(library_with(tools, NOISE.join([*starts, template]), ".rodata")) == {}


def test_a_file_that_is_full_of_false_starts_is_refused_soon(tmp_path):
    (tmp_path / "file").write_bytes(b"x" + (formats.MAGIC + b"\xff" * 8) * 100_000)
    assert "places begin like GPU code" in fatbin("list", tmp_path / "file", status=1).stderr


def test_code_that_expands_without_end_is_passed_over(forms, tmp_path):
    (tmp_path / "file").write_bytes(b"x" + zstandard.compress(forms[1][0] + bytes(64 << 20)) + container("sm_75"))
    assert listing(tmp_path / "file") == {"sm_75 cubin": 1}


def test_a_library_without_a_section_table(tools, hip_objects, cuda_objects, tmp_path):
    library = tools.link(hip_objects + cuda_objects, "-shared")
    run("llvm-objcopy-19", "--strip-sections", library, bare := tmp_path / "bare.so")
    assert listing(bare) == listing(library)
    report = fatbin_json("prune", bare, "--keep=gfx942", "-o", tmp_path / "copy.so")
    assert leftovers(report) == {"bare.so": [("embedded", "")]}
    assert (tmp_path / "copy.so").read_bytes() == bare.read_bytes()


def test_an_archive_in_the_format_of_bsd(tools, hip_objects, tmp_path):
    archive, pruned = tmp_path / "all.a", tmp_path / "pruned.a"
    run("llvm-ar-19", "--format=bsd", "qcs", archive, *hip_objects)
    fatbin("prune", archive, "--keep=gfx942", "-o", pruned)
    assert pruned.stat().st_size < archive.stat().st_size - 100_000
    # Only the index can lead the linker to this member.
    library = tools.link([pruned], "-shared", "-Wl,-u,_Z9run_thirdPc", linker="lld")
    assert [list(formats.unbundle(unit)) for _, _, unit in load(library)] == [["gfx942"]]


def test_objects_of_the_new_offload_driver(tools, tmp_path):
    flags = ["--offload-new-driver", "-fgpu-rdc"]
    objects = [tools.hip(kernel_source(name), ["gfx942", "gfx1100"], *flags) for name in ("one", "two")]
    run("ld", "-r", *objects, "-o", both := tmp_path / "both.o")
    assert listing(both) == {"gfx942 bitcode": 2, "gfx1100 bitcode": 2}
    assert fatbin_json("list", both)["files"][0]["units"] == 2
    fatbin("prune", both, "--keep=gfx1100", "-o", pruned := tmp_path / "pruned.o")
    assert listing(pruned) == {"gfx1100 bitcode": 2}
    images = run("llvm-objdump-19", "--offloading", pruned).stdout
    assert (images.count("gfx1100"), images.count("gfx942")) == (2, 0)


def test_an_offload_binary_that_is_cut_short(tmp_path):
    (tmp_path / "file").write_bytes(b"\x10\xff\x10\xad" + struct.pack("<IQQQ", 1, 1000, 32, 40))
    assert "an offload binary" in fatbin("list", tmp_path / "file", status=1).stderr


def test_the_empty_unit_of_a_device_link_needs_no_code(tools):
    ordinary = tools.cuda(kernel_source("k"), ["sm_90"])
    library = tools.link([ordinary, tools.cuda_device_link([ordinary], ["sm_75"])], "-shared")
    assert "sm_75 cubin" in listing(library)
    fatbin("list", library, "--require=sm_90", "--strict")
