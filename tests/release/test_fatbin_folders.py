"""Folders, wheels and packages as the arguments of `list` and `prune`."""

import base64
import csv
import hashlib
import io
import os
import sys
import zipfile

import pytest
import zstandard

import formats
from archives import FOLDER, MANIFEST, HardLink, Program, Symlink, read_tree, tar_bytes, write_tree
from formats import container
from toolchain import fatbin, fatbin_json, leftovers, listing, load, run

pytestmark = pytest.mark.parsers

WHEEL = "demo-1.0-py3-none-any.whl"
RECORD = "demo-1.0.dist-info/RECORD"


def record_row(name, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return [name, f"sha256={digest}", str(len(content))]


def package(files):
    """Adds what a wheel needs. The RECORD comes first, before the files whose hashes it holds."""
    files = files | {
        "demo-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        "demo-1.0.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    csv.writer(text := io.StringIO()).writerows([*(record_row(*file) for file in files.items()), [RECORD, "", ""]])
    return {RECORD: text.getvalue().encode()} | files


def zip_bytes(files):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if name.endswith(".so") else 0o100644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return whole.getvalue()


@pytest.fixture(scope="module")
def library(tools, cuda_objects):
    return tools.link(cuda_objects, "-shared").read_bytes()


@pytest.fixture(scope="module")
def amd_library(tools, hip_objects):
    return tools.link(hip_objects, "-shared").read_bytes()


@pytest.fixture(scope="module")
def pruned_library(tools, library):
    (original := tools.new_path()).write_bytes(library)
    fatbin("prune", original, "--keep=sm_90", "-o", pruned := tools.new_path())
    return pruned.read_bytes()


def coverage(path, gpu, status=0):
    return fatbin_json("list", path, "--require", gpu, status=status)["folders"][0]["required"][0]["coverage"]


def test_the_verdict_on_a_folder(tools, library, amd_library, tmp_path):
    write_tree(tmp_path, {"lib/host.so": tools.runtime.read_bytes(), "empty": b"", "loop": Symlink(".")})
    assert coverage(tmp_path, "sm_90", status=1) == "no-gpu-code"
    write_tree(tmp_path, {"kernels/for-another": container("sm_120")})
    assert coverage(tmp_path, "sm_90", status=1) == "none"
    write_tree(tmp_path, {"lib/a.so": library, "lib/link.so": Symlink("a.so")})
    assert coverage(tmp_path, "sm_90") == "full"
    assert len(fatbin_json("list", tmp_path)["files"]) == 2
    write_tree(tmp_path, {"lib/both": container("sm_90") + container("sm_120")})
    assert coverage(tmp_path, "sm_90") == "partial"
    assert "CANNOT" not in fatbin("list", tmp_path, "--require=sm_90", "--strict", status=1).stdout
    write_tree(tmp_path, {"lib/cut.so": library[:-99]})
    assert coverage(tmp_path, "sm_90", status=3) == "unknown"
    assert "cut.so: truncated" in fatbin("list", tmp_path).stderr
    write_tree(tmp_path, {"lib/amd.so": amd_library})
    assert coverage(tmp_path, "sm_90", status=1) == "none"


def test_a_folder_with_split_binaries_needs_their_kpack(amd_library, tmp_path):
    source = write_tree(tmp_path / "a_lib_all", {MANIFEST: b"p", "p/a.so": amd_library})
    fatbin("split", source, "-o", out := tmp_path / "out", "--gpu-targets=gfx94X-dcgpu")
    assert sorted(os.listdir(out)) == ["a_lib_generic", "a_lib_gfx942"]
    assert coverage(out, "gfx942") == "full"
    assert coverage(out / "a_lib_generic", "gfx942", status=3) == "unknown"


def test_archives_and_packages_are_listed(library, tmp_path):
    tar = tar_bytes({"lib/a.so": library, "README": b"text"}.items())
    files = {
        WHEEL: zip_bytes({"lib/a.so": library}),
        "a.tar": tar,
        "data.tar.zst": zstandard.compress(tar),
        "a.conda": zip_bytes({"pkg-a.tar.zst": zstandard.compress(tar)}),
        "debian-binary": b"2.0\n",
    }
    write_tree(tmp_path, files)
    run("ar", "qcS", "a.deb", "debian-binary", "data.tar.zst", cwd=tmp_path)
    for name in (WHEEL, "a.tar", "data.tar.zst", "a.conda/pkg-a.tar.zst", "a.deb/data.tar.zst"):
        path = tmp_path / name.split("/")[0]
        assert [file["path"] for file in fatbin_json("list", path)["files"]] == [f"{tmp_path}/{name}/lib/a.so"]
        assert coverage(path, "sm_90") == "full"
        if name != WHEEL:
            assert "unpack it" in fatbin("prune", path, "--keep=sm_90", "-o", tmp_path / "out", status=1).stderr


def test_a_folder_is_copied_with_its_binaries_pruned(library, pruned_library, amd_library, tmp_path):
    same = {
        "lib/amd.so": amd_library,
        "lib/cut.so": library[:-99],
        "lib/link.so": Symlink("a.so"),
        "cut.whl": zip_bytes({"a.so": library})[:-99],
        "bin/tool": Program(b"#!/bin/sh\n"),
        "bin/sh": Symlink("/bin/sh"),
        "dangling": Symlink("nowhere"),
        "empty": FOLDER,
        "pyvenv.cfg": b"",
    }
    source, out = tmp_path / "env", tmp_path / "deeper/out"
    links = {"lib/absolute": Symlink(f"{source}/lib/a.so"), "outside": Symlink("../other")}
    write_tree(source, same | links | {"lib/a.so": Program(library), "lib/hard.so": HardLink("lib/a.so")})
    (source / "bin").chmod(0o550)
    os.mkfifo(source / "pipe")
    result = fatbin("prune", source, "--keep=sm_90", "-o", out)
    assert "pipe is a special file" in result.stderr
    assert "still start the original" in result.stderr
    assert f"Saved {(len(library) - len(pruned_library)) / 1000:.1f} kB" in result.stdout
    changed = dict.fromkeys(["lib/a.so", "lib/hard.so"], Program(pruned_library))
    assert read_tree(out) == same | changed | {"lib/absolute": Symlink("a.so"), "outside": Symlink(f"{tmp_path}/other")}
    assert (out / "lib/a.so").samefile(out / "lib/hard.so")
    assert not (out / "bin/tool").samefile(source / "bin/tool")
    for name in (".", "bin", "lib"):
        assert (out / name).stat().st_mode == (source / name).stat().st_mode
    assert (out / "bin/tool").stat().st_mtime_ns == (source / "bin/tool").stat().st_mtime_ns

    report = fatbin_json("prune", source, "--keep=sm_90", "-o", tmp_path / "again")
    reasons = {path: [reason for reason, _ in left] for path, left in leftovers(report).items()}
    assert reasons == {"lib/amd.so": ["other-gpus"], "lib/cut.so": ["unreadable"], "cut.whl": ["unreadable"]}
    assert report["bytes_before"] - report["bytes"] == len(library) - len(pruned_library)


def test_a_folder_with_no_code_for_the_gpu_is_refused(library, tmp_path):
    source = write_tree(tmp_path / "env", {"a.so": library})
    assert "no code that sm_70" in fatbin("prune", source, "--keep=sm_70,sm_90", "-o", tmp_path / "o", status=1).stderr
    assert os.listdir(tmp_path) == ["env"]


def test_a_pruned_wheel_has_a_true_record_and_installs(library, pruned_library, tmp_path):
    others = {"demo/__init__.py": b"", "demo/é.txt": b"text"}
    names = ["demo/a.so", 'demo/a,"b".so']
    files = package(others | dict.fromkeys(names, library)) | {f"{RECORD}.jws": b"a signature"}
    expected = package(others | dict.fromkeys(names, pruned_library))
    source = write_tree(tmp_path / "wheels", {WHEEL: zip_bytes(files)})
    report = fatbin_json("prune", source / WHEEL, "--keep=hopper", "-o", tmp_path / "small")
    wheel = tmp_path / "small" / WHEEL
    assert report["output"] == str(wheel)
    assert [file["path"] for file in report["files"]] == names
    with zipfile.ZipFile(wheel) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == expected
        assert {member.compress_type for member in archive.infolist() if member.file_size} == {zipfile.ZIP_DEFLATED}

    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-compile", "--target", tmp_path / "site", wheel)
    assert os.access(tmp_path / "site/demo/a.so", os.X_OK)
    assert len(load(tmp_path / "site/demo/a.so")) == 2
    fatbin("prune", source, "--keep=sm_90", "-o", tmp_path / "folder")
    assert read_tree(tmp_path / "folder") == {WHEEL: wheel.read_bytes()}


def test_the_record_of_an_installed_package_stays_true(library, pruned_library, tmp_path):
    def installed(content):
        files = package({"demo/a.so": content, "../../bin/tool": content, "demo/b.py": b""})
        return {os.path.normpath(f"lib/site/{name}"): content for name, content in files.items()}

    fatbin("prune", write_tree(tmp_path / "env", installed(library)), "--keep=sm_90", "-o", tmp_path / "out")
    assert read_tree(tmp_path / "out") == installed(pruned_library)


def test_bad_wheels_are_refused_by_name(library, tmp_path):
    whole = zip_bytes({"a.so": library})
    flipped = whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]
    for content in (b"", b"text", whole[:-99], flipped, zip_bytes({"../a.so": library})):
        (wheel := tmp_path / WHEEL).write_bytes(content)
        for command in (["list"], ["prune", "--keep=sm_90", "-o", tmp_path / "out.whl"]):
            assert str(wheel) in fatbin(*command, wheel, status=1).stderr
        assert os.listdir(tmp_path) == [WHEEL]


@pytest.mark.parametrize(
    ("family", "kept"),
    [
        ("gfx94X-dcgpu", "gfx942"),
        ("GFX110x-ALL", "gfx1100 gfx1102"),
        ("gfx11-generic", "gfx1100 gfx1102 gfx1151"),
        ("ampere", "sm_80 sm_86"),
        ("Blackwell,gfx942", "sm_100 sm_120 gfx942"),
    ],
)
def test_a_family_stands_for_its_gpus(tmp_path, family, kept):
    bundle = formats.bundle(dict.fromkeys(["gfx942", "gfx1100", "gfx1102", "gfx1151"], b"x"))
    (units := tmp_path / "units").write_bytes(container("sm_80", "sm_86", "sm_90", "sm_100", "sm_120") + bundle)
    fatbin("prune", units, "--keep", family, "-o", tmp_path / "out")
    assert {name.split()[0] for name in listing(tmp_path / "out")} == set(kept.split())


def test_each_gpu_of_a_required_family_needs_code(tmp_path):
    (units := tmp_path / "units").write_bytes(formats.bundle({"gfx1100": b"x", "gfx942": b"y"}))
    required = fatbin_json("list", units, "--require=gfx110X-dgpu", status=1)["files"][0]["required"]
    assert {need["architecture"]: need["runs"] for need in required} == {
        "gfx1100": True,
        "gfx1101": False,
        "gfx1102": False,
    }
    (table := tmp_path / "families.toml").write_text('version = 1\n[families]\nours = ["gfx942", "gfx1100"]\n')
    fatbin("list", units, "--require=ours", "--family-table", table)
    assert "gfx94X-dcgpu'" in fatbin("list", units, "--require=gfx94X-dgpu", status=2).stderr
