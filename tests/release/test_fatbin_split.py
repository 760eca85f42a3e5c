import os
import random
import shutil

import pytest

import formats
from toolchain import MAIN, after_strip_and_patchelf, fatbin, fatbin_json, kernel_source, listing, load, run

pytestmark = pytest.mark.parsers

PREFIXES = ["libs/b/stage", "libs/a/stage"]


def artifact(folder, files, manifest=None):
    folder = folder / "demo_lib_gfx94X-dcgpu"
    folder.mkdir()
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else shutil.copy(content, path)
    (folder / "artifact_manifest.txt").write_bytes(manifest or "\n".join([*PREFIXES, "absent", ""]).encode())
    return folder


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_symlink() or path.is_file()]
    return {str(p.relative_to(folder)): os.readlink(p) if p.is_symlink() else p.read_bytes() for p in paths}


def install(output):
    """Merges all prefixes of all artifacts into one tree."""
    tree = output.with_name("installed")
    for folder in output.iterdir():
        for prefix in (folder / "artifact_manifest.txt").read_text().split():
            if (folder / prefix).exists():
                shutil.copytree(folder / prefix, tree, symlinks=True, dirs_exist_ok=True)
    return tree


def assert_runtime_finds_everything(original, host):
    before, after = load(original), load(host)
    assert len(before) == len(after) > 0
    for (_, _, unit), (is_kpack, index, marker) in zip(before, after, strict=True):
        assert is_kpack
        for architecture, code in formats.unbundle(unit).items():
            # A real GPU has all features set one way or the other.
            processor, _, feature = architecture.partition(":")
            assert formats.look_up(host, marker, index, f"{processor}:sramecc+:{feature or 'xnack-'}") == code


@pytest.mark.parametrize(("compression", "linker"), [("zstd", "bfd"), ("none", "lld"), ("zstd", "gold")])
def test_the_runtime_finds_each_wrappers_own_code(tools, hip_objects, tmp_path, compression, linker):
    (tmp_path / "main.cpp").write_text(MAIN)
    both = ["gfx942", "gfx1100"]
    relocatable = [tools.hip(kernel_source(name), both, "-fgpu-rdc") for name in ("one", "two")]
    binaries = {
        "libs/a/stage/lib/libmixed.so.1": tools.link(hip_objects, "-shared", linker=linker),
        "libs/a/stage/program": tools.link([*hip_objects, tmp_path / "main.cpp"], "-no-pie", linker=linker),
        "libs/b/stage/lib/deep/librdc.so": tools.link(relocatable, "-shared", linker=linker, hip_rdc=both),
        "libs/b/stage/bin/small": tools.link([hip_objects[2], tmp_path / "main.cpp"], "-pie", linker=linker),
    }
    source = artifact(tmp_path, binaries)
    before = files_in(source)
    report = fatbin_json("split", source, "-o", tmp_path / "out", "--compression", compression)
    assert files_in(source) == before
    names = ["generic", "gfx1100", "gfx90a", "gfx90a:xnack+", "gfx90a:xnack-", "gfx942"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [f"demo_lib_{name}" for name in names]
    assert report["binaries"] == 4

    shard = files_in(tmp_path / "out/demo_lib_gfx942")
    assert sorted(shard) == ["artifact_manifest.txt", "libs/a/stage/.kpack/demo_lib_gfx942.kpack"]
    assert shard["artifact_manifest.txt"] == b"libs/a/stage\n"
    tree = install(tmp_path / "out")
    assert listing(tree / ".kpack/demo_lib_gfx942.kpack") == {"gfx942 hsaco": 8}
    toc, codes = formats.read_kpack(tree / ".kpack/demo_lib_gfx1100.kpack")
    assert (toc["group_name"], toc["gfx_arch_family"]) == ("demo_lib", "gfx1100")
    assert {key for key, _ in codes if "mixed" in key} == {f"libs/a/stage/lib/libmixed.so.1#{i}" for i in (1, 2)}

    for name, original in binaries.items():
        host = tree / name.partition("stage/")[2]
        for copy in [host, *after_strip_and_patchelf(host)]:
            assert_runtime_finds_everything(original, copy)
        assert run("readelf", "--all", host).stderr == ""
        fatbin("compare", original, host)
    assert (tree / "program").stat().st_size < binaries["libs/a/stage/program"].stat().st_size - 250_000
    fatbin("list", tree / "program", "--require", "gfx942", status=3)


def test_many_bundles_and_large_ones_give_the_same_files_each_time(tools, tmp_path):
    def code(seed, size=300):
        return b"CCOB" + formats.MAGIC + random.Random(seed).randbytes(size)

    raw = [{"gfx942": code(i), "gfx950": code(-i)} for i in range(1, 70)]
    raw.insert(30, {"gfx942": bytes(40 << 20), "gfx950": code(0)})
    forms = [lambda u: u, *(lambda u, v=v: formats.compressed(u, v, ["zstd", "zlib"][v % 2]) for v in (1, 2, 3))]
    units = [forms[i % 4](formats.bundle(codes)) for i, codes in enumerate(raw)]
    source = artifact(tmp_path, {"libs/a/stage/lib.so": tools.link([formats.assembly_for(units, tmp_path)], "-shared")})
    fatbin("split", source, "-o", tmp_path / "out")
    first = files_in(tmp_path / "out")
    fatbin("split", "--artifact-dir", source, "--output-dir", tmp_path / "out", "--artifact-prefix", "demo_lib")
    assert files_in(tmp_path / "out") == first
    tree = install(tmp_path / "out")
    for name in ("gfx942", "gfx950"):
        expected = {(f"libs/a/stage/lib.so#{i}", name): codes[name] for i, codes in enumerate(raw)}
        assert formats.read_kpack(tree / f".kpack/demo_lib_{name}.kpack")[1] == expected
    assert [index for _, index, _ in load(tree / "lib.so")] == list(range(70))


DATABASES = {
    "lib/rocblas/library/Kernels.so-000-gfx90a-xnack+.hsaco": "gfx90a",
    "lib/rocblas/library/TensileLibrary_lazy_gfx1100.dat": "gfx1100",
    "lib/rocblas/library/TensileLibrary_fallback.dat": "generic",
    "lib/rocblas/library/notes_gfx942.txt": "generic",
    "lib/hipblaslt/library/gfx942/anything": "gfx942",
    "lib/hipsparselt/library/gfx942.co": "generic",  # The test does not name this library.
    "share/miopen/db/gfx942130.HIP.fdb.txt": "gfx942",
    "share/miopen/db/gfx1030_36.db.txt": "gfx1030",
    "share/miopen/db/gfx90a68.kdb": "gfx90a",
    "lib/libMIOpenCKGroupedConv_gfx950.so": "gfx950",
    "lib/engines/arch_content/asm/gfx950/kernel.co": "gfx950",
    "share/rocjitsu/translations/gfx1250-b0-a0/v1/entry": "gfx1250",
}


def test_databases_and_all_other_files(tmp_path):
    source = artifact(tmp_path, {f"libs/b/stage/{name}": name.encode() for name in DATABASES})
    (source / "libs/b/stage/empty").mkdir()
    (source / "libs/b/stage/link").symlink_to("../nowhere")
    handlers = ["rocblas", "hipblaslt", "miopen", "hipkernelprovider", "hotswap_cache"]
    fatbin("split", source, "-o", tmp_path / "out", "--split-databases", *handlers)
    found = {name: content for name, content in files_in(tmp_path / "out").items() if "manifest" not in name}
    expected = {f"demo_lib_{shard}/libs/b/stage/{name}": name.encode() for name, shard in DATABASES.items()}
    assert found == {**expected, "demo_lib_generic/libs/b/stage/link": "../nowhere"}
    assert (tmp_path / "out/demo_lib_generic/libs/b/stage/empty").is_dir()
    fatbin("compare", source, tmp_path / "out/demo_lib_generic", status=3)


@pytest.mark.parametrize("manifest", [b"\xef\xbb\xbflibs/a/stage\r\n\r\n", b" ./libs/a/stage/ \nlibs/a/stage"])
def test_targets_are_compared_without_their_features(tools, hip_objects, tmp_path, manifest):
    source = artifact(tmp_path, {"libs/a/stage/lib.so": tools.link(hip_objects, "-shared")}, manifest)
    report = fatbin_json("split", source, "-o", tmp_path / "out", "--gpu-targets", "gfx90a")
    assert [made["architecture"] for made in report["artifacts"]] == [
        "generic",
        "gfx90a",
        "gfx90a:xnack+",
        "gfx90a:xnack-",
    ]
    assert (
        "no code for gfx950"
        in fatbin("split", source, "-o", tmp_path / "no", "--gpu-targets", "gfx950", status=1).stderr
    )
    warning = fatbin("split", source, "-o", tmp_path / "some", "--gpu-targets", "gfx90a", "gfx924").stderr
    assert warning.endswith("has no code for gfx924\n")


def test_refusals_leave_nothing_behind(tools, hip_objects, tmp_path):
    library, out = tools.link(hip_objects, "-shared"), tmp_path / "out"
    source = artifact(tmp_path, {"libs/a/stage/lib.so": library, "libs/b/stage/cut.so": library.read_bytes()[:-99]})
    assert "cut.so: truncated" in fatbin("split", source, "-o", out, status=1).stderr
    assert list(out.iterdir()) == []
    damaged = bytearray(formats.compressed(formats.bundle({"gfx942": b"code"})))
    damaged[16] ^= 1
    shutil.copy(tools.link([formats.assembly_for([damaged], tmp_path)], "-shared"), source / "libs/b/stage/cut.so")
    assert "does not match its hash" in fatbin("split", source, "-o", out, status=1).stderr
    (source / "libs/b/stage/cut.so").unlink()
    assert "lies in the input" in fatbin("split", source, "-o", source / "out", status=1).stderr
    (out / "demo_lib_gfx942").mkdir()
    (out / "demo_lib_gfx942/mine").touch()
    assert "is in the way" in fatbin("split", source, "-o", out, status=1).stderr
    assert len(list(out.iterdir())) == 1
    source = source.rename(tmp_path / "demo_lib_gfx942")
    assert "would replace the input" in fatbin("split", source, "-o", tmp_path, status=1).stderr
    assert "no database named 'blas'" in fatbin("split", source, "-o", out, "--split-databases=blas", status=2).stderr
    (source / "artifact_manifest.txt").write_text("libs/../../outside\n")
    assert "not a folder inside" in fatbin("split", source, "-o", out, status=1).stderr


def test_a_prefix_behind_a_link_cannot_lead_back_to_the_input(tools, hip_objects, tmp_path):
    files = {"stage/file": b"", "real/sub/lib.so": tools.link(hip_objects, "-shared")}
    source = artifact(tmp_path, files, b"stage\nstage/link/sub\n")
    (source / "stage/link").symlink_to(source / "real")
    before = files_in(source)
    result = fatbin("split", source, "-o", tmp_path / "out", status=None)
    assert files_in(source) == before
    assert (result.returncode, "behind the link" in result.stderr) == (1, True)
