import json
import os
import struct
from pathlib import Path

import pytest

import formats
from formats import container
from toolchain import BUILD, NVIDIA, fatbin, fatbin_json, listing, run

pytestmark = pytest.mark.parsers

HIP = {"gfx90a hsaco": 1, "gfx90a:xnack+ hsaco": 1, "gfx90a:xnack- hsaco": 1, "gfx942 hsaco": 3, "gfx1100 hsaco": 2}
CUDA = {"sm_80 cubin": 2, "sm_80 ptx": 1, "sm_86 cubin": 1, "sm_90 cubin": 1, "sm_90 ptx": 1}


def test_libraries_objects_and_archives(tools, hip_objects, cuda_objects, tmp_path):
    objects = hip_objects + cuda_objects
    assert listing(tools.link(objects, "-shared")) == HIP | CUDA
    assert listing(hip_objects[0]) == {"gfx942 hsaco": 1}
    run("ar", "qcs", tmp_path / "all.a", *objects)
    assert listing(tmp_path / "all.a") == HIP | CUDA
    assert "no GPU code" in fatbin("list", tools.runtime).stdout
    fatbin("list", tools.runtime, "--require", "sm_90", status=1)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_bundles_back_to_back(tmp_path, version, method):
    unit = formats.compressed(formats.bundle({"gfx942": b"CCOB" * 99, "gfx950": formats.MAGIC}), version, method)
    (tmp_path / "units").write_bytes(unit * 3 + bytes(5) + unit)
    assert listing(tmp_path / "units") == {"gfx942 hsaco": 4, "gfx950 hsaco": 4}


@pytest.mark.parametrize(
    ("units", "runs", "does_not"),
    [
        (container("sm_80"), "sm_80 sm_86 sm_89", "sm_75 sm_90 gfx942"),
        (container("sm_86", "compute_90"), "sm_89 sm_90 sm_120", "sm_80"),
        (container("sm_90a", "compute_90a"), "sm_90", "sm_100"),
        (container("sm_100f", "compute_100f"), "sm_100 sm_103", "sm_101 sm_120"),
        (formats.bundle({"gfx90a": b"x"}), "gfx90a gfx90a:sramecc+:xnack-", "gfx908 gfx90c sm_90"),
        (formats.bundle({"gfx90a:xnack+": b"x"}), "gfx90a GFX90A:xnack+", "gfx90a:xnack-"),
        (formats.bundle({"gfx11-generic": b"x"}), "gfx1100 gfx1151", "gfx1030 gfx1200"),
        (formats.bundle({"amdgcnspirv": b"x"}), "gfx942", "sm_90"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_vendors_rules(tmp_path, units, runs, does_not):
    (tmp_path / "units").write_bytes(units)
    fatbin("list", "--strict", "--require", runs.replace(" ", ","), tmp_path / "units")
    for gpu in does_not.split():
        assert "CANNOT" in fatbin("list", tmp_path / "units", "--require", gpu, status=1).stdout


@pytest.mark.parametrize(
    ("units", "verdicts"),
    [
        (container("sm_80", "sm_90") + container("sm_90"), {"sm_90": "full", "sm_80": "partial", "sm_75": "none"}),
        (container("sm_90") + container("sm_100f"), {"sm_90": "full", "sm_100": "partial", "sm_120": "none"}),
        (container("sm_90", "sm_120") + container("sm_120"), {"sm_120": "full", "sm_90": "partial"}),
    ],
    ids=["an older GPU", "a family's code", "a kernel for a newer GPU"],
)
def test_partial_coverage_is_a_verdict_of_its_own(tmp_path, units, verdicts):
    (path := tmp_path / "units").write_bytes(units)
    for gpu, verdict in verdicts.items():
        (need,) = fatbin_json("list", path, "--require", gpu, status=int(verdict == "none"))["files"][0]["required"]
        assert (need["coverage"], need["runs"]) == (verdict, verdict != "none")
        text = fatbin("list", path, "--require", gpu, "--strict", status=int(verdict != "full")).stdout
        assert {"full": "can run it", "partial": "partly covered (code in 1 of 2", "none": "CANNOT"}[verdict] in text


def test_the_real_nccl():
    library = NVIDIA / "nccl/lib/libnccl.so.2"
    assert "sm_90 cubin" in listing(library)
    fatbin("list", library, "--require", "sm_90", "--require", "sm_130")
    fatbin("list", library, "--require", "sm_60", status=1)


@pytest.mark.skipif("ANYCCL_TEST_DATA" not in os.environ, reason="ANYCCL_TEST_DATA is not set")
def test_archives_that_kpack_itself_wrote():
    for name in ("test_noop.kpack", "test_zstd.kpack"):
        path = Path(os.environ["ANYCCL_TEST_DATA"], "therock", name)
        architectures = [architecture for _, architecture in formats.read_kpack(path)[1]]
        assert listing(path) == {f"{name} hsaco": architectures.count(name) for name in architectures}


RAW = formats.bundle({"gfx942": os.urandom(100)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ELF file"),
        (b"\x7fELF\1\1" + bytes(100), "only 64-bit"),
        (b"!<thin>\n", "thin archive"),
        (RAW[:-1], "reaches beyond"),
        (RAW + b"junk", "neither an AMD bundle nor"),
        (formats.MAGIC + struct.pack("<Q", 1 << 60), "claims 1152921504606846976 entries"),
        (formats.bundle({"../../gfx942": b"x"}), "names no architecture"),
        (formats.compressed(RAW)[:-1], "truncated"),
        (formats.compressed(RAW, 3, claimed=1 << 50), "claims to expand to 1125899906842624"),
        (formats.compressed(RAW, 1, "zlib", claimed=1 << 31), "claims to expand"),
        (b"CCOB\4\0" + bytes(40), "has version 4"),
        (container("sm_90")[:-1], "truncated"),
        (b"KPAK" + struct.pack("<IQ", 2, 16), "has version 2"),
        (b"KPAK" + struct.pack("<IQ", 1, 16) + b"\x91" * 1_000_000, "not valid MessagePack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_by_name(tmp_path, content, message):
    (path := tmp_path / "bad").write_bytes(content)
    for command in (["list"], ["prune", "--keep", "gfx942", "-o", tmp_path / "out"]):
        error = fatbin(*command, path, status=1).stderr
        assert message in error
        assert str(path) in error
    assert list(tmp_path.iterdir()) == [path]


def test_wrong_usage(tmp_path):
    assert "expected one such as sm_90" in fatbin("list", tmp_path, "--require", "h100", status=2).stderr
    assert "needs --require" in fatbin("list", tmp_path, "--strict", status=2).stderr
    assert "No such file" in fatbin("list", tmp_path / "absent", status=1).stderr
    assert "compare" in fatbin(status=2).stderr


@pytest.mark.parametrize(("architecture", "lacks"), [("sm_80", True), ("sm_90", False)])
def test_doctor_says_when_the_library_has_no_code_for_the_gpu(tmp_path, architecture, lacks):
    fakes, library = BUILD / "lib/fakes", tmp_path / "libnccl.so.2"
    (tmp_path / "unit").write_bytes(container(architecture))
    run("objcopy", f"--add-section=.nv_fatbin={tmp_path}/unit", fakes / "nccl-22809/libnccl.so.2", library)
    environment = {**os.environ, "ANYCCL_NCCL_LIBRARY": str(library), "LD_LIBRARY_PATH": str(fakes / "cuda")}
    doctor = [BUILD / "bin/anyccl", "doctor", "--no-self-test"]
    text = run(*doctor, status=int(lacks), env=environment).stdout
    assert ("has NO CODE for cuda:0 (sm_90), but only for sm_80" in text) == lacks
    report = json.loads(run(*doctor, "--json", status=int(lacks), env=environment).stdout)
    assert bool(report["libraries"]["nccl"]["no_code_for"]) == lacks
