"""On this machine's disks, no failure, kill or race loses an artifact, an input, or a part of a file."""

import fcntl
import itertools
import lzma
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from archives import (
    MANIFEST,
    HardLink,
    Program,
    Symlink,
    checksum_file,
    read_tree,
    sha256,
    tar_bytes,
    write_archive,
    write_tree,
)
from faults import FULL_DISK, KILL, TOPOLOGY, archive_of, runs_with_a_fault
from toolchain import FULL, anyccl, anyccl_json

OLD, NEW = b"old", random.Random(1).randbytes(300_000)


def verified_content(store, output):
    """Returns None if the store has no artifact. Every checksum file in it must be right."""
    archives = [path for path in store.glob("*.tar.*") if path.suffix in (".zst", ".xz")]
    for archive in archives:
        assert not checksum_file(archive).exists() or checksum_file(archive).read_text() == sha256(archive) + "\n"
    if not archives:
        return None
    assert "not verified" not in anyccl("artifact", "fetch", "--store", store, "--flatten", "-o", output).stderr
    return (output / "file").read_bytes()


def resetter(folder):
    """Returns a function that puts the folder back as it is now."""
    saved = shutil.copytree(folder, folder.with_name("saved"), symlinks=True)

    def reset():
        shutil.rmtree(folder)
        shutil.copytree(saved, folder, symlinks=True)

    return reset


@pytest.mark.parametrize("fault", [KILL, FULL_DISK])
@pytest.mark.parametrize(("old", "new"), [(None, "zst"), ("zst", "zst"), ("zst", "xz"), ("xz", "zst")])
def test_a_fault_at_any_step_of_a_push_leaves_the_old_artifact_or_the_new(tmp_path, fault, old, new):
    store = tmp_path / "store"
    store.mkdir()
    if old:
        archive_of(store, OLD, old)
    before = read_tree(store)
    archive = archive_of(tmp_path / "new", NEW, new)
    push = ["artifact", "push", archive, "--store", store, *["--overwrite"] * bool(old)]
    outcomes = set()
    for step, status in runs_with_a_fault(fault, push, tmp_path, resetter(store)):
        content = verified_content(store, tmp_path / "out")
        assert content in ([NEW] if status == 0 else [NEW, OLD if old else None]), step
        if fault == FULL_DISK and content != NEW:
            assert read_tree(store) == before, step
        outcomes.add(content)
        anyccl(*push)
        assert read_tree(store) == read_tree(archive.parent), step
    assert len(outcomes) == 2


def test_a_push_without_overwrite_finishes_what_a_killed_one_left(tmp_path):
    archives = {content: archive_of(tmp_path / name, content) for name, content in [("old", OLD), ("new", NEW)]}
    store = shutil.copytree(tmp_path / "old", tmp_path / "store")
    push = ["artifact", "push", archives[NEW], "--store", store, "--overwrite"]
    for step, _ in runs_with_a_fault(KILL, push, tmp_path, resetter(store)):
        kept = archives[verified_content(store, tmp_path / "out")]
        anyccl("artifact", "push", kept, "--store", store)
        assert read_tree(store) == read_tree(kept.parent), step


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_pushes_that_race_leave_one_archive_with_its_own_checksum(tmp_path, flags):
    archives = [archive_of(tmp_path / str(i), bytes([i]), ["zst", "xz"][i % 2]) for i in range(6)]
    for round_ in range(50 if FULL else 5):
        store = tmp_path / f"store-{round_}"
        pushes = [["artifact", "push", archive, "--store", store, *flags] for archive in archives]
        with ThreadPoolExecutor(len(pushes)) as pool:
            results = list(pool.map(lambda push: anyccl(*push, status=None), pushes))
        winners = [archive for archive, result in zip(archives, results, strict=True) if result.returncode == 0]
        assert len(winners) == (len(archives) if flags else 1)
        assert read_tree(store) in [read_tree(winner.parent) for winner in winners]


WHOLE = tar_bytes([(MANIFEST, b"p\n"), ("p/first", b"1" * 512), ("p/second", NEW)])
BROKEN = {
    "empty": (b"", "not compressed with zstd"),
    "cut": (zstandard.compress(WHOLE)[:100_000], "truncated"),
    "cut in a member, then compressed": (zstandard.compress(WHOLE[:100_000]), "truncated"),
    "cut between members, then compressed": (zstandard.compress(WHOLE[: 2 * 2048]), "the tar archive has no end"),
    "misnamed": (lzma.compress(WHOLE, preset=0), "not compressed with zstd"),
    "no manifest": (zstandard.compress(tar_bytes([("p/file", b"")])), "its first member must be"),
    "stray file": (zstandard.compress(tar_bytes([(MANIFEST, b"p\n"), ("q/file", b"")])), "outside the prefixes"),
    "link to nothing": (zstandard.compress(tar_bytes([(MANIFEST, b"p\n"), ("p/a", HardLink("p/b"))])), "no file"),
}


@pytest.mark.parsers
@pytest.mark.parametrize("has_checksum", [False, True])
@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_archive_is_never_pushed(tmp_path, kind, has_checksum):
    content, message = BROKEN[kind]
    archive_of(tmp_path / "built", OLD)
    broken = write_tree(tmp_path / "built", {"b_lib_generic.tar.zst": content}) / "b_lib_generic.tar.zst"
    if has_checksum:
        checksum_file(broken).write_text(sha256(broken))
    refusal = anyccl("artifact", "push", tmp_path / "built", "--store", tmp_path / "store", status=1).stderr
    assert refusal.startswith(f"anyccl: {broken}: ")
    assert message in refusal
    assert not (tmp_path / "store").exists()


def write_inputs(folder, content):
    files = {"lib/a.so": content, "lib/b.so": Symlink("a.so")}
    write_tree(folder / "build/p", files)
    write_tree(folder / "build/artifacts/a_lib_generic", {MANIFEST: b"p\n"})
    write_tree(folder / "build/artifacts/a_lib_generic/p", files)
    write_archive(folder / "runs/1-linux/a_lib_generic.tar.zst", {f"p/{name}": file for name, file in files.items()})
    write_tree(folder, {"a.toml": b"[components.lib.p]", "BUILD_TOPOLOGY.toml": TOPOLOGY})


ARCHIVE, FOLDER = "runs/1-linux/a_lib_generic.tar.zst", "build/artifacts/a_lib_generic"
WRITERS = [
    f"artifact pack {FOLDER} -o ../out",
    "artifact collect --descriptor a.toml --root build --name a -o ../out",
    f"artifact unpack {ARCHIVE} -o ../out",
    f"artifact unpack {ARCHIVE} --flatten -o ../out",
    "artifact fetch --store runs/1-linux --bootstrap -o ../out",
    "artifact fetch --store runs/1-linux --no-extract -o ../out",
    "artifact copy --source-store runs --source-run-id 1 --stage s --store ../out --run-id 2 --overwrite",
    "artifact_manager.py push --stage s --build-dir build --local-staging-dir ../out",
    "fileset_tool.py copy ../out/dist build/p --always-copy",
    f"fileset_tool.py artifact-flatten {FOLDER} -o ../out",
    f"split_artifacts.py --artifact-dir {FOLDER} --output-dir ../out --artifact-prefix a_lib",
    "stage args --stage s --output-cmake-args ../out/arguments",
    "stage build --stage s --build-dir ../out/build --store ../out/store --overwrite",
]


@pytest.mark.parametrize("fault", [KILL, FULL_DISK])
@pytest.mark.parametrize("command", WRITERS)
def test_a_fault_at_any_step_leaves_no_part_of_a_file_and_a_rerun_clears_up(tmp_path, monkeypatch, command, fault):
    # This stands in for CMake, whose own files differ from run to run.
    write_tree(tmp_path, {"bin/cmake": Program(b'#!/bin/sh\n[ "$1" != --build ] || cp -a build/artifacts "$2"')})
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    out, work = tmp_path / "out", tmp_path / "new"
    write_inputs(tmp_path / "old", OLD)
    write_inputs(work, NEW)
    anyccl(*command.split(), cwd=tmp_path / "old")
    old, inputs, reset = read_tree(out), read_tree(work), resetter(out)
    anyccl(*command.split(), cwd=work)
    new = read_tree(out)
    steps = 0
    for step, status in runs_with_a_fault(fault, command.split(), work, reset):
        steps += 1
        left = {
            path: content
            for path, content in read_tree(out).items()
            if ".anyccl-tmp-" not in path and not path.endswith((".lock", ".pending.sha256sum"))
        }
        if status == 0:
            assert left == new, step
        for path in filter(lambda path: not (out / path).is_dir(), left):
            assert left[path] in (old.get(path), new.get(path)), (step, path)
            if path.endswith(".sha256sum"):
                assert left[path] == f"{sha256(out / path.removesuffix('.sha256sum'))}\n".encode(), step
        if "p.prebuilt" in left:
            assert left in (old, new), step
        anyccl(*command.split(), cwd=work)
        assert (read_tree(out), read_tree(work)) == (new, inputs), step
    assert steps


def spellings(folder, path):
    """Returns ways to name a path that lies in `folder`, the working folder."""
    link = folder.with_name("link")
    if not link.is_symlink():
        link.symlink_to(folder)
    return [path, f"{folder}/./{path}", f"../link/{path}", f"build/../../link/{path}"]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"artifact pack {FOLDER} -o", f"{FOLDER}/p/lib"),
        ("artifact pack --descriptor a.toml --root build --name a -o", "build/p"),
        (f"artifact collect --descriptor a.toml --root {FOLDER} --name a -o", "build/artifacts"),
        ("artifact collect --descriptor a.toml --root build --name a -o", "build/p/lib"),
        (f"artifact unpack {FOLDER}/a_lib_generic.tar.zst -o", "build/artifacts"),
        ("artifact unpack build/p/a_lib_generic.tar.zst --bootstrap -o", "build"),
        ("artifact unpack build/lib/a.so --flatten -o", "build"),
        ("artifact fetch --store runs/1-linux --no-extract -o", "runs/1-linux"),
        ("artifact fetch --store build/p --bootstrap -o", "build"),
        ("artifact copy --source-store runs --source-run-id 1 --run-id 1 --stage s --overwrite --store", "runs"),
        ("artifact_manager.py fetch --store runs/1-linux --output-dir ../out --download-cache-dir", "runs/1-linux"),
        ("fileset_tool.py copy {} build/p", "build"),
        ("fileset_tool.py copy {} build/p", "build/p/lib"),
        ("fileset_tool.py artifact --root-dir build --descriptor a.toml --artifact-name a lib", "build"),
        (f"fileset_tool.py artifact-archive {FOLDER} -o", f"{FOLDER}/{MANIFEST}"),
        (f"fileset_tool.py artifact-archive {FOLDER} -o ../a.tar.xz --hash-file", f"{FOLDER}/p/lib/a.so"),
        (f"fileset_tool.py artifact-flatten {FOLDER} -o", f"{FOLDER}/p"),
        (f"split_artifacts.py --artifact-dir {FOLDER} --artifact-prefix a_lib --output-dir", "build/artifacts"),
        ("stage args --stage s --output-cmake-args", "BUILD_TOPOLOGY.toml"),
        ("stage args --projects a --output-cmake-args", "project_mappings.json"),
    ],
)
def test_no_command_replaces_its_input(tmp_path, command, output):
    work = tmp_path / "work"
    write_inputs(work, OLD)
    write_tree(work, {"project_mappings.json": b"{}"})
    for word in command.replace("--store build/p", "build/p/a_lib_generic.tar.zst").split():
        if word.endswith((".tar.zst", "build/lib/a.so")):
            write_tree(work, {word: (work / ARCHIVE).read_bytes()})
    before = read_tree(work)
    for spelling in spellings(work, output):
        words = (command if "{}" in command else command + " {}").format(spelling).split()
        refusal = anyccl(*words, status=1, cwd=work).stderr
        assert any(reason in refusal for reason in ("input", "lies among the files", "to itself")), refusal
        assert read_tree(work) == before


def test_a_store_may_be_pushed_to_itself(tmp_path):
    store = tmp_path / "store"
    for extension in ("zst", "xz"):
        archive_of(store, OLD, extension)
    before = read_tree(store)
    for inputs, spelling in itertools.product(["", "/a_lib_generic.tar.xz"], [store, store / "../store"]):
        report = anyccl_json("artifact", "push", f"{store}{inputs}", "--store", spelling, "--overwrite")
        assert {archive["outcome"] for archive in report["archives"]} == {"already-there"}
        assert read_tree(store) == before


def test_a_temporary_file_that_is_in_use_stays(tmp_path):
    abandoned, held = (tmp_path / f"out/.anyccl-tmp-{digit * 16}" for digit in "01")
    write_tree(tmp_path, dict.fromkeys([abandoned, f"{abandoned}.d/part", held, f"{held}.d/part"], b""))
    with held.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        anyccl("artifact", "unpack", archive_of(tmp_path, OLD), "--flatten", "-o", tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == [held.name, held.name + ".d", "file"]
