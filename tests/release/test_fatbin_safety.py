"""No command replaces its input, and neither a kill nor a full disk leaves part of a result under its name."""

import collections
import os
import re
import shutil
import zipfile

import pytest

from archives import MANIFEST, HardLink, Symlink, read_tree, write_tree
from toolchain import BUILD, FULL, SEED, anyccl, run

WRITING_CALLS = "mkdir,write,pwrite64,copy_file_range,sendfile,rename,renameat2,link,linkat,symlink,unlink,unlinkat"
COMMANDS = {
    "file": "prune in/a_lib_all/p/a.so --keep=gfx942 -o out/a.so",
    "wheel": "prune in/a.whl --keep=gfx942 -o out/a.whl",
    "folder": "prune in --keep=gfx942 -o out/copy",
    "split": "split in/a_lib_all --gpu-targets gfx942 gfx1100 -o out",
}


@pytest.fixture
def work(tools, hip_objects, tmp_path):
    library = tools.link(hip_objects, "-shared").read_bytes()
    files = {MANIFEST: b"p\n", "p/a.so": library, "p/notes": b"text", "p/link": Symlink("a.so")}
    write_tree(tmp_path / "in/a_lib_all", files)
    with zipfile.ZipFile(tmp_path / "in/a.whl", "w") as wheel:
        wheel.writestr("a.so", library)
    return tmp_path


def test_no_spelling_lets_a_command_replace_its_input(work):
    links = {"alias": Symlink("in"), "deep": Symlink("in/a_lib_all/p"), "hard.so": HardLink("in/a_lib_all/p/a.so")}
    table = b'version = 1\n[families]\nours = ["gfx942"]\n'
    write_tree(work, links | {"old/a_lib_generic/table": table, f"old/a_lib_generic/{MANIFEST}": b""})
    write_tree(work / "thin_lib_all", {MANIFEST: b"p\n", "p": Symlink("../deep")})
    before = read_tree(work)
    folders = ["in", "./in/", f"{work}/in", "alias", "deep/../..", "absent/../alias"]
    cases = [
        *(f"prune in/a_lib_all/p/a.so -o {folder}/a_lib_all/p/a.so" for folder in folders),
        *(f"prune in/a.whl -o {folder}{name}" for folder in folders for name in ("", "/a.whl")),
        *(f"prune in -o {folder}{name}" for folder in folders for name in ("", "/new")),
        *(f"prune {pair}" for pair in ("deep/link -o deep/a.so", "deep/a.so -o deep/link", "deep/a.so -o hard.so")),
        "prune deep/a.so --family-table old/a_lib_generic/table -o old/./a_lib_generic/table",
        *(f"split in/a_lib_all -o {folder}/a_lib_all/new" for folder in folders),
        "split thin_lib_all -o in/a_lib_all/p",
        "split in/a_lib_all --family-table old/a_lib_generic/table -o old",
    ]
    for case in cases:
        keep = "--keep=gfx942" if case.startswith("prune") else "--gpu-targets=gfx942"
        assert "the input" in anyccl("fatbin", *case.split(), keep, cwd=work, status=1).stderr, case
        assert read_tree(work) == before, case
    assert "in the way" in anyccl("fatbin", "prune", "deep", "--keep=gfx942", "-o", "in", cwd=work, status=1).stderr
    assert read_tree(work) == before


def results_in(folder):
    """Returns the content of each file or folder that has a final name."""
    paths = [path for path in folder.iterdir() if not path.name.startswith(".anyccl-tmp-")]
    return {path.name: read_tree(path) if path.is_dir() else path.read_bytes() for path in paths}


@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
@pytest.mark.parametrize("kind", COMMANDS)
def test_a_fault_at_any_step_leaves_each_result_old_or_new(work, kind, fault):
    command, out, inputs = ["fatbin", *COMMANDS[kind].split()], work / "out", read_tree(work / "in")
    old_files = {"a.so": b"old", "a.whl": b"old", f"a_lib_generic/{MANIFEST}": b"old"}

    def traced(*options):
        shutil.rmtree(out, ignore_errors=True)
        write_tree(out, old_files)
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # The leak checker needs ptrace for itself.
        return run("strace", "-qq", *options, BUILD / "bin/anyccl", *command, cwd=work, status=None, env=environment)

    old = results_in(write_tree(out, old_files))
    calls = collections.Counter(re.findall(r"^(\w+)\(", traced("-e", f"trace={WRITING_CALLS}").stderr, re.MULTILINE))
    new, failures = results_in(out), 0
    assert new != old
    steps = [(call, number + 1) for call, count in calls.items() for number in range(count)]
    for index, step in enumerate(steps):
        if not (FULL or step[0].startswith("rename") or index % 3 == SEED % 3):
            continue
        result = traced("-o", os.devnull, "-e", "inject={}:{fault}:when={}".format(*step, fault=fault))
        left = results_in(out)
        assert left.keys() >= old.keys(), step
        assert all(content in (old.get(name), new[name]) for name, content in left.items()), step
        if left != new:
            failures += 1
            assert result.returncode != 0, step
            if "ENOSPC" in fault:
                assert "No space left on device" in result.stderr, step
                assert sorted(os.listdir(out)) == sorted(left), step
        # A folder is never replaced, so the rerun refuses one that is there. It clears up all the same.
        anyccl(*command, cwd=work, status=int("copy" in left))
        assert (results_in(out), sorted(os.listdir(out))) == (new, sorted(new)), step
    assert failures != 0
    assert read_tree(work / "in") == inputs
