"""Every format that a release has written must still open. Each folder of tests/stored has a reader here."""

import array
import ctypes
import os
import shutil

import pytest

import anyccl as package
from archives import MANIFEST, Program, Symlink, checksum_file, read_tree
from toolchain import BUILD, ROOT, anyccl, anyccl_json

STORED = ROOT / "tests/stored"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def read_artifact_1(folder, work):
    archives = [folder / f"sample_lib_generic.tar.{extension}" for extension in ("xz", "zst")]
    assert sorted(folder.iterdir()) == sorted([*archives, *map(checksum_file, archives)])
    files = {"lib/libsample.so.1": Program(b"code\n"), "lib/libsample.so": Symlink("libsample.so.1")}
    whole = {MANIFEST: b"sample/stage\n"} | {f"sample/stage/{name}": content for name, content in files.items()}
    for archive in archives:
        anyccl("artifact", "unpack", archive, "-o", work / archive.suffix / "whole")
        assert read_tree(work / archive.suffix / "whole/sample_lib_generic") == whole
        anyccl("artifact", "unpack", archive, "--flatten", "-o", work / archive.suffix / "flat")
        assert read_tree(work / archive.suffix / "flat") == files
        # Only a refusal can show that the checksum's file was read.
        archive.write_bytes(archive.read_bytes() + b"\0")
        assert (
            "does not match its checksum" in anyccl("artifact", "unpack", archive, "-o", work / "bad", status=1).stderr
        )


def read_bisect_1(folder, _):
    assert names_in(folder) == ["journal.jsonl"]
    report = anyccl_json("bisect", "log", "--session", folder)
    assert (report["verdict"], report["candidates"], report["confidence"]) == ("range", ["1.3", "1.4", "1.5"], 1)
    assert (report["runs"], report["finished"]) == (5, True)
    assert [(row["commit"], row["passed"], row["failed"], row["location"]) for row in report["evidence"]] == [
        ("1.0", 1, 0, "b/1.0"),
        ("1.2", 1, 0, "b/1.2"),
        ("1.5", 0, 1, "b/1.5"),
        ("1.6", 0, 1, "b/1.6"),
    ]
    assert [tuple(gap[key] for key in ("commit", "kind", "reason")) for gap in report["gaps"]] == [
        ("1.3", "no-build", "there is nothing at b/1.3"),
        ("1.4", "skipped", "the test exited with status 125"),
    ]
    for setting in ("b/{version}", "1.[56]) exit 1"):
        assert setting in report["reproduce"]


def read_bisect_2(folder, _):
    assert names_in(folder) == ["journal.jsonl"]
    report = anyccl_json("bisect", "log", "--session", folder)
    assert (report["verdict"], report["subject"], report["finished"]) == ("culprit", "Copy twice", True)
    assert (report["at_old_end"], report["at_new_end"], report["share"], report["drift"]) == (10, 20, 1, False)
    lock, revert, culprit = report["steps"]
    assert [(step["before"], step["after"]) for step in report["steps"]] == [(10, 40), (40, 10), (10, 20)]
    assert (lock["reverted_by"], culprit["commit"]) == (revert["commit"], report["culprit"])
    for words in ("is no ancestor", "only part of the number 10.5"):
        assert any(words in note for note in report["notes"])
    assert "--checkout" in report["reproduce"]


def read_dump_1(folder, work):
    assert names_in(folder) == [f"anyccl-a85b58d90c3d1d8e-rank{rank}.json" for rank in range(3)]
    for dump in folder.iterdir():
        (work / dump.stem).mkdir()
        shutil.copy(dump, work / dump.stem)
    # All three ranks shared a host, so each dump alone tells as much as all of them together.
    for dumps in [folder, *(work / dump.stem for dump in folder.iterdir())]:
        (job,) = anyccl_json("status", "--merge", dumps)["communicators"]
        assert (job["id"], job["size"], job["verdict"]) == ("a85b58d90c3d1d8e", 3, "mismatch")
        assert [(fault["status"], fault["ranks"]) for fault in job["faults"]] == [("mismatch", [1, 2])]
        assert [(rank["host"], rank["pid"], [call["call"] for call in rank["calls"]]) for rank in job["ranks"]] == [
            ("node1", 24583, ["barrier()"]),
            ("node1", 24584, ["barrier()", "all_reduce(count=9, dtype=float32, op=sum)"]),
            ("node1", 24585, ["barrier()", "all_reduce(count=8, dtype=float32, op=sum)"]),
        ]


def read_snapshot_1(folder, work):
    root = shutil.copytree(folder, work / "lib/snapshots", symlinks=True)
    flags = ["--snapshots-root", root, "--repo-root", work]
    stages = anyccl_json("snapshot", "status", *flags)["stages"]
    assert [(stage["stage"], stage["commit"], stage["created_by"]) for stage in stages] == [
        ("stable", "r2", "builder"),
        ("last-stable", "r1", "builder"),
    ]
    stable, last_stable = anyccl_json("snapshot", "verify", *flags)["stages"]
    assert (stable["ok"], stable["files"], stable["patches"]) == (True, 3, [])
    assert (last_stable["ok"], last_stable["files"]) == (True, 3)
    assert [(patch["path"], patch["accepted"]) for patch in last_stable["patches"]] == [("ring.txt", True)]

    anyccl("snapshot", "rollback", *flags)
    anyccl("snapshot", "verify", *flags)
    patched = {"a b%.txt": b"one\n", "link": Symlink("ring.txt"), "ring.txt": b"lib/snapshots/stable/lib\npatched\n"}
    assert read_tree(root / "stable/lib") == patched
    # A new snapshot shows that the rewrite and the exclusion of snapshot.toml still apply.
    (work / "lib/tests").mkdir()
    for name in ("ring.txt", "tests/left-out"):
        (work / "lib" / name).write_text("lib/include\n")
    anyccl("snapshot", "create", "--stage=stable", "--from-dir", work / "lib", "--discard-patches", *flags)
    assert read_tree(root / "stable/lib") == {"ring.txt": b"lib/snapshots/stable/lib\n"}


def read_store_1(folder, work):
    """The stage's record, and a push that was killed when it had replaced the archive but not yet the checksum."""
    topology = "build_stages = { first.artifact_groups = ['a'], second.artifact_groups = ['b'] }\n"
    topology += "artifact_groups = { a = {}, b.artifact_group_deps = ['a'] }\n"
    topology += "artifacts = { sample.artifact_group = 'a', feature.artifact_group = 'a' }\n"
    (work / "BUILD_TOPOLOGY.toml").write_text(topology)
    fetch = ["artifact", "fetch", "--store", folder, "--stage=second", "--flatten", "-o", "out"]
    assert "warning" not in anyccl(*fetch, cwd=work).stderr
    assert read_tree(work / "out") == {"file": b"new\n"}
    archive = folder / "sample_lib_generic.tar.zst"
    archive.write_bytes(archive.read_bytes() + b"\0")
    assert "does not match its checksum" in anyccl(*fetch, cwd=work, status=1).stderr
    archive.unlink()
    assert "sample_lib_generic is missing from what the stage first" in anyccl(*fetch, cwd=work, status=1).stderr


def sizes_that_go_direct(folder, work, **heap_options):
    """Returns them for each of two ranks, with the folder's tuning table."""
    shutil.copytree(folder, work / "tuning")
    fakes = BUILD / "lib/fakes"

    def run_rank():
        os.environ |= {
            "ANYCCL_CACHE_DIR": str(work),
            "ANYCCL_DIRECT_TUNING": "box=65536,staging=65536,symmetric_from=8",
        }
        ctypes.CDLL(str(fakes / "cuda/libcuda.so.1"))
        vendor_calls = ctypes.CDLL(str(fakes / "nccl-22809/libnccl.so.2")).fake_times_called
        comm = package.init("cuda", library=fakes / "nccl-22809/libnccl.so.2")
        heap = comm.heap(1 << 16, **heap_options)
        rows = {
            "all_reduce ordinary": (b"ncclAllReduce", lambda n: comm.all_reduce(comm.empty(n))),
            "all_reduce symmetric": (b"ncclAllReduce", lambda n: comm.all_reduce(heap.zeros(n))),
            "all_gather ordinary": (b"ncclAllGather", lambda n: comm.all_gather(comm.empty(n // 2), comm.empty(n))),
        }
        direct = {row: [] for row in rows}
        for row, (function, call) in rows.items():
            for size in (8, 2040, 2048, 4088, 4096, 16384):
                before = vendor_calls(function)
                call(size // 4)
                comm.wait()
                direct[row] += [size] * (vendor_calls(function) == before)
        return direct

    return package.spawn(run_rank, 2)


def read_tuning_1(folder, work):
    assert names_in(folder) == ["2-ranks-2-fake-nvidia-gpu-nccl-2.28.9.txt"]
    expected = {
        "all_reduce ordinary": [8, 2040],
        "all_reduce symmetric": [4096, 16384],
        "all_gather ordinary": [2048, 4088],
    }
    assert sizes_that_go_direct(folder, work) == [expected] * 2


def read_tuning_2(folder, work):
    assert len(names_in(folder)) == 3
    expected = {
        "all_reduce ordinary": [8, 2040, 2048, 4088],
        "all_reduce symmetric": [16384],
        "all_gather ordinary": [2048, 4088, 4096, 16384],
    }
    assert sizes_that_go_direct(folder, work, symmetric_calls=True) == [expected] * 2
    report = anyccl_json("doctor", "--no-self-test", env={"ANYCCL_CACHE_DIR": str(work)})
    errors = sorted(table["error"] or "" for table in report["direct"]["tables"])
    assert [error[:13] for error in errors] == ["", "out of memory", "the direct an"]


def read_cpu_tuning_1(folder, work):
    """The sample's large pieces show in the shared memory that an all-reduce touches."""
    cache = {"ANYCCL_CACHE_DIR": str(work)}
    (sample,) = folder.iterdir()
    table = anyccl_json("tune", "--device", "cpu", "--max-bytes", "1K", env=cache)["table"]
    shutil.copy(sample, table)

    def mebibytes_touched():
        # Only the first rank's table counts.
        os.environ |= cache if os.environ["RANK"] == "0" else {}
        comm = package.init()
        comm.all_reduce(array.array("f", bytes(4 << 20)))
        with os.scandir("/proc/self/fd") as entries:
            shared = next(each.path for each in entries if "memfd:anyccl" in os.readlink(each.path))
        touched = os.stat(shared).st_blocks * 512 >> 20
        comm.barrier()
        return touched

    assert package.spawn(mebibytes_touched, 2) == [2, 2]


READERS = {
    "artifact-1": read_artifact_1,
    "bisect-1": read_bisect_1,
    "bisect-2": read_bisect_2,
    "cpu-tuning-1": read_cpu_tuning_1,
    "dump-1": read_dump_1,
    "snapshot-1": read_snapshot_1,
    "store-1": read_store_1,
    "tuning-1": read_tuning_1,
    "tuning-2": read_tuning_2,
}


@pytest.mark.parametrize("name", sorted({*READERS, *names_in(STORED)}))
def test_a_stored_format_opens(name, tmp_path):
    assert name in READERS, f"tests/stored/{name} needs a reader in this file"
    (tmp_path / "work").mkdir()
    READERS[name](shutil.copytree(STORED / name, tmp_path / "stored", symlinks=True), tmp_path / "work")
