import os
import random

import pytest

from archives import (
    FOLDER,
    MANIFEST,
    HardLink,
    Program,
    Symlink,
    checksum_file,
    open_archive,
    read_tree,
    sha256,
    write_tree,
)
from toolchain import BUILD, anyccl, anyccl_json, run

pytestmark = pytest.mark.parsers

FILES = {
    "lib/libx.so.1": Program(b"code"),
    "lib/libx.so": Symlink("libx.so.1"),
    "share/empty": FOLDER,
    "share/nothing": b"",
    "share/caf\u00e9 cafe\u0301 \n-*.txt": b"both forms of an accent",
    os.fsdecode(b"share/latin-\xe9"): b"no UTF-8",
    "share/" + "long/" * 60 + "x" * 200: b"deep",
    "share/link": Symlink("\u00e9" * 150),
}


def artifact_folder(parent, files, name="x_lib_generic"):
    return write_tree(parent / name, {MANIFEST: b"a/stage\nabsent\n"} | {f"a/stage/{n}": c for n, c in files.items()})


def components(output):
    return {
        folder.name.split("_")[1]: sorted(
            name for name, content in read_tree(folder).items() if name != MANIFEST and content is not FOLDER
        )
        for folder in output.iterdir()
    }


def collect(tmp_path, descriptor, paths, *flags, status=0):
    if isinstance(descriptor, str):
        descriptor = write_tree(tmp_path, {"artifact.toml": descriptor.encode()}) / "artifact.toml"
    root = write_tree(tmp_path / "build", dict.fromkeys(paths, b""))
    command = ["artifact", "collect", "--descriptor", descriptor, "--root", root, "--name=x", "-o", tmp_path / "out"]
    return anyccl(*command, *flags, status=status)


@pytest.mark.parametrize("compression", ["zstd", "xz"])
def test_other_tools_read_what_we_pack(tmp_path, compression):
    folder = artifact_folder(tmp_path, FILES | {"lib/same": HardLink("a/stage/lib/libx.so.1")})
    anyccl("artifact", "pack", folder, "-o", tmp_path / "out", "--compression", compression)
    archive = tmp_path / "out" / f"x_lib_generic.tar.{compression[:3]}"
    assert checksum_file(archive).read_text() == sha256(archive) + "\n"
    with open_archive(archive) as tar:
        members = tar.getmembers()
    assert [member.name for member in members[:3]] == [MANIFEST, "a/stage/lib", "a/stage/lib/libx.so"]
    assert members[4].islnk()
    assert {(member.uid, member.uname) for member in members} == {(0, "")}

    (tmp_path / "tar").mkdir()
    run("tar", "-xf", archive, "-C", tmp_path / "tar")
    anyccl("artifact", "unpack", archive, "-o", tmp_path / "ours")
    assert read_tree(tmp_path / "tar") == read_tree(tmp_path / "ours/x_lib_generic") == read_tree(folder)


def test_the_same_tree_gives_the_same_bytes(tmp_path):
    generator = random.Random(1)
    files = FILES | {f"big{i}": generator.randbytes(1000) * generator.randrange(3000) for i in range(8)}
    first = artifact_folder(tmp_path / "first", files)
    second = artifact_folder(tmp_path / "second place", dict(reversed(files.items())))
    os.utime(second / "a/stage/big1", (1, 1))
    (second / "a/stage/big2").chmod(0o600)
    (second / "a/stage/lib/libx.so.1").chmod(0o700)
    anyccl("artifact", "pack", first, "-o", tmp_path / "one")
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    run(
        *one_core,
        BUILD / "bin/anyccl",
        "artifact",
        "pack",
        ".",
        "-o",
        tmp_path / "two",
        cwd=second,
        env={"LC_ALL": "C.UTF-8", "TZ": "Asia/Tokyo", "PATH": os.environ["PATH"]},
    )
    assert read_tree(tmp_path / "one") == read_tree(tmp_path / "two")


def test_what_cannot_be_packed(tmp_path):
    def refusal(folder, output=tmp_path / "out"):
        return anyccl("artifact", "pack", folder, "-o", output, status=1).stderr

    assert "is not named NAME_COMPONENT_FAMILY" in refusal(artifact_folder(tmp_path, {}, "my_x_lib_generic"))
    folder = artifact_folder(tmp_path, {"file": b""})
    assert "name another output folder" in refusal(folder, folder / "a/stage/out")
    os.mkfifo(folder / "a/stage/pipe")
    assert "pipe: it is not a regular file" in refusal(folder)
    (folder / "a/stray").touch()
    assert "stray lies outside the prefixes" in refusal(folder)
    assert read_tree(tmp_path / "out") == {}


def test_rccls_own_descriptor(therock, tmp_path):
    expected = {
        "lib": ["rccl/stage/.kpack/x_lib_gfx942.kpack", "rccl/stage/lib/librccl.so.1", "rccl/stage/share/rccl/a/b.xml"],
        "run": ["rccl/stage/bin/rcclras"],
        "dbg": ["rccl/stage/.build-id/ab/cd.debug"],
        "dev": ["rccl/stage/include/rccl/rccl.h", "rccl/stage/lib/cmake/rccl/config.cmake"],
        "doc": ["rccl/stage/share/doc/rccl/LICENSE"],
        "test": ["rccl-tests/stage/bin/all_reduce_perf", "rccl/stage/bin/rccl-UnitTests"],
    }
    expected = {component: [f"comm-libs/{path}" for path in paths] for component, paths in expected.items()}
    paths = [path for paths in expected.values() for path in paths] + ["comm-libs/rccl/stage/bin/unclaimed"]
    warnings = collect(tmp_path, therock / "artifact-rccl.toml", paths).stderr.splitlines()
    assert all("matches nothing" in warning for warning in warnings)
    assert components(tmp_path / "out") == expected
    assert (
        tmp_path / "out/x_test_generic" / MANIFEST
    ).read_text() == "comm-libs/rccl/stage\ncomm-libs/rccl-tests/stage\n"

    flags = ["--descriptor", therock / "artifact-rccl.toml", "--root", tmp_path / "build", "--name=x"]
    direct = anyccl_json("artifact", "pack", *flags, "-o", tmp_path / "direct")["archives"]
    indirect = anyccl_json("artifact", "pack", *(tmp_path / "out").iterdir(), "-o", tmp_path / "indirect")["archives"]
    assert {archive["sha256"] for archive in direct} == {archive["sha256"] for archive in indirect}


def test_blas_own_descriptor(therock, tmp_path):
    stage = "math-libs/BLAS/hipBLAS/stage/lib"
    result = collect(
        tmp_path, therock / "artifact-blas.toml", [f"{stage}/libhipblas.so", f"{stage}/libhipblas_fortran.so"]
    )
    found = components(tmp_path / "out")
    assert (found["lib"], found["test"]) == ([f"{stage}/libhipblas.so"], [f"{stage}/libhipblas_fortran.so"])
    assert "rocBLAS/stage, which does not exist" in result.stderr
    assert "rocRoller" not in result.stderr


@pytest.mark.parametrize(
    ("glob", "matches"),
    [
        ("*", [".dot", "top"]),
        ("**", [".dot", "top"]),
        ("**/top", ["a/b/top", "top"]),
        ("a/**", ["a/[x]", "a/b/top", "a/one.c"]),
        ("a/**/one.c", ["a/one.c"]),
        ("a/?.c", ["a/one.c"]),
        ("a/[x]", ["a/[x]"]),
        ("t.p", []),
    ],
)
def test_globs(tmp_path, glob, matches):
    descriptor = f'[components.mine."p"]\ninclude = "{glob}"'
    collect(tmp_path, descriptor, [f"p/{path}" for path in ("top", ".dot", "a/one.c", "a/[x]", "a/b/top")])
    assert components(tmp_path / "out") == {"mine": [f"p/{path}" for path in matches]}


def test_prefixes_that_are_nested_or_all_optional(tmp_path):
    collect(tmp_path, "[components.run.p]\n[components.run.'p/inner']", ["p/a", "p/inner/b"])
    collect(tmp_path, "[components.test.absent]\noptional = true", [])
    assert components(tmp_path / "out") == {"run": ["p/a", "p/inner/b"], "test": []}


def test_claims(tmp_path):
    descriptor = """
        [components.run.p]
        exclude = "*.txt"
        force_include = "forced.txt"
        [components.lib.p]
        [components.lib.q]
        [components.lib.absent]
        optional = ["Linux"]
        [components.mine]
        extends = "lib"
        p = { include = ["*.so", "tool"] }
    """
    result = collect(tmp_path, descriptor, ["p/a.so", "q/a.so", "p/tool", "p/forced.txt", "p/other.txt"])
    assert components(tmp_path / "out") == {"lib": ["p/a.so"], "run": ["p/forced.txt", "p/tool"], "mine": ["p/tool"]}
    assert result.stderr == f"anyccl: warning: {tmp_path}/build/q/a.so is left out, since p has that path too\n"


@pytest.mark.parametrize(
    ("key", "glob", "remark"),
    [
        ("include", "./share/**", "nothing in p; a pattern begins with a name inside the prefix"),
        ("include", "/share/**", "nothing in p; a pattern begins with a name inside the prefix"),
        ("include", "share/", "only folders in p; add /** for what is in them"),
        ("include", "share", "only folders in p; add /** for what is in them"),
        ("force_include", "share/*.{xml,json}", "nothing in p; only *, ? and ** are wildcards"),
        ("exclude", "shrae/**", "nothing in p"),
    ],
)
def test_a_pattern_that_matches_no_file(tmp_path, key, glob, remark):
    result = collect(tmp_path, f"[components.run.p]\n{key} = [\n'**/*.xml',\n'{glob}']", ["p/share/a.xml"])
    assert (
        result.stderr == f"anyccl: warning: {tmp_path}/artifact.toml:4: the {key} pattern '{glob}' matches {remark}\n"
    )


@pytest.mark.parametrize(
    ("descriptor", "warning"),
    [
        ("[components.libs.p]", "and has no pattern, so it takes every file; did you mean 'lib'?"),
        ("[components.tests.p]\ninclude = '*'", "'tests' is no standard component; did you mean 'test'?"),
        ("[components.everything.p]", "and has no pattern, so it takes every file"),
        ("[components.samples.p]\ninclude = '*'", None),
        ("[components.libs]\nextends = 'lib'\np = {}", None),
    ],
)
def test_a_component_that_may_be_misspelt(tmp_path, descriptor, warning):
    warnings = collect(tmp_path, descriptor, ["p/file"]).stderr
    assert warnings.endswith(warning + "\n") if warning else warnings == ""


def test_a_collected_artifact_shares_nothing_with_the_build(tmp_path):
    write_tree(tmp_path / "build/p", {"a.so": Program(b"first"), "b.so": HardLink("a.so")})
    collect(tmp_path, "[components.lib.p]", [])
    (tmp_path / "build/p/a.so").write_bytes(b"written in place")
    collected = tmp_path / "out/x_lib_generic/p"
    assert read_tree(collected) == dict.fromkeys(["a.so", "b.so"], Program(b"first"))
    assert (collected / "a.so").samefile(collected / "b.so")


@pytest.mark.parametrize(
    ("descriptor", "message"),
    [
        (
            "[components.lib.p]\nincludes = []",
            "artifact.toml:2: components.lib.p: unknown key 'includes'; did you mean",
        ),
        ("[component.lib.p]", "did you mean 'components'"),
        ("[components.lib]\nextends = 'none'", "extends 'none', which is no component"),
        ("[components.lib]\nextends = 'test'", "in a cycle"),
        ("[components.lib.'../p']", "is not a folder inside"),
        ("[components.lib.elsewhere]", "is that the build folder?"),
        ("[components.my_own.p]", "cannot name an artifact"),
    ],
)
def test_faulty_descriptors(tmp_path, descriptor, message):
    assert message in collect(tmp_path, descriptor, ["p/file"], status=1).stderr
