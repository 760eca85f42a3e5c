"""A failed or interrupted command never loses a stage, and the gate refuses a bad candidate."""

import collections
import os
import re
import resource
import shutil
import signal
import subprocess

import pytest

from archives import Program, write_tree
from servers import wait_until
from snapshots import ROOT, SOURCE, contents
from toolchain import BUILD, FULL, SEED, run

ROTATE = ["create", "--stage", "stable", "--rotate"]
COMMAND = [BUILD / "bin/anyccl", "snapshot", *ROTATE, "--snapshots-root", ROOT]
WRITING_CALLS = "mkdir,mkdirat,write,rename,renameat,renameat2,unlink,unlinkat,rmdir,link,linkat,symlink,symlinkat"


@pytest.fixture
def commits(project):
    """Makes three commits. The second becomes stable, and the first last-stable."""
    commits = [project.change({"a": str(number), "sub/b": "x" * 3000 * number}) for number in range(3)]
    project.create("--commit", commits[0])
    project.create("--commit", commits[1], "--rotate")
    return commits


def traced(project, *options, flags=()):
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # The leak checker needs ptrace for itself.
    return run("strace", "-qq", *options, *COMMAND, *flags, cwd=project.folder, status=None, env=environment)


@pytest.mark.parametrize("commit", ["typo", "--all", "HEAD:fbcode"])
def test_a_mistyped_commit_changes_nothing(project, commits, commit):
    assert "is no commit" in project.refused(*ROTATE, f"--commit={commit}")


@pytest.mark.parametrize(
    ("fault", "can_exchange"), [("signal=KILL", True), ("signal=KILL", False), ("error=ENOSPC", True)]
)
def test_a_fault_at_any_step_leaves_both_stages_old_or_both_new(project, commits, tmp_path, fault, can_exchange):
    (project.root / "stable/notes").write_text("not the snapshot's")
    saved = shutil.copytree(project.root, tmp_path / "saved")
    old_file_system = [] if can_exchange else ["-e", "inject=renameat2:error=EINVAL"]
    log = traced(project, "-e", f"trace={WRITING_CALLS}", *old_file_system).stderr
    calls = collections.Counter(re.findall(r"^(\w+)\(", log, re.MULTILINE))
    steps = [(call, number + 1) for call, count in calls.items() for number in range(count)]
    outcomes = set()
    for index, (call, number) in enumerate(steps):
        if not (FULL or call.startswith("rename") or index % 4 == SEED % 4) or (
            call == "renameat2" and not can_exchange
        ):
            continue
        shutil.rmtree(project.root)
        shutil.copytree(saved, project.root)
        traced(project, "-o", os.devnull, "-e", f"inject={call}:{fault}:when={number}", *old_file_system)
        for stage in ("stable", "last-stable") if can_exchange else ():
            assert sorted(contents(project.root / stage / "lib")) == ["a", "sub/b"]
        project.snapshot("verify")
        outcomes.add(tuple(project.commits_of_stages()))
        assert sorted(os.listdir(project.root)) == ["last-stable", "snapshot.toml", "stable"], (call, number)
        assert (project.root / "stable/notes").exists()
    assert outcomes == {(commits[1], commits[0]), (commits[2], commits[1])}


def test_the_same_command_after_a_kill_does_not_rotate_twice(project, commits):
    traced(project, "-e", "inject=renameat2:signal=KILL:when=2")
    assert "interrupted" in project.refused(*ROTATE, "--dry-run")
    (project.stable / "a").write_text("edited meanwhile")
    assert "stable was edited while it was being replaced" in project.snapshot(*ROTATE).stderr
    assert project.commits_of_stages() == [commits[2], commits[1]]
    assert [(path / "lib/a").read_text() for path in project.root.glob("stable.edited-*")] == ["edited meanwhile"]


def test_copies_of_hand_patches_reach_the_disk_before_the_old_stage_goes(project, commits):
    (project.stable / "sub/new").write_text("by hand")
    before = contents(project.root)
    options = ["-e", "trace=syncfs,rename,renameat,renameat2"]
    failed = traced(project, *options, "-e", "inject=syncfs:error=EIO", flags=["--reapply-patches"])
    assert "cannot flush" in failed.stderr
    assert contents(project.root) == before
    log = traced(project, *options, flags=["--reapply-patches"]).stderr
    steps = re.findall(r'syncfs|journal"|RENAME_EXCHANGE', log)
    assert steps == ["syncfs", 'journal"', "syncfs", "RENAME_EXCHANGE", "RENAME_EXCHANGE"]


def test_a_write_that_fails_changes_nothing(project, commits):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    assert "sub/b: File too large" in project.refused(*ROTATE, preexec_fn=limit_files)


def test_runs_at_the_same_time_take_turns(project, commits):
    runs = [subprocess.Popen(COMMAND, cwd=project.folder, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    outputs = [process.communicate(timeout=60)[0] for process in runs]
    assert [process.returncode for process in runs] == [0] * 4
    assert sum("is now" in output for output in outputs) == 1
    assert project.commits_of_stages() == [commits[2], commits[1]]


def test_what_it_did_not_write_stays(project, commits):
    (project.folder / ".gitignore").write_text("*.o\n")
    theirs = ["README.md", "scripts/x.py", "stable/NOTES", "stable/lib/sub/b.o", "last-stable/lib/old/c.o"]
    for path in theirs:
        (project.root / path).parent.mkdir(exist_ok=True)
        (project.root / path).write_text(path)
    (project.root / "stable/lib/empty").mkdir()
    project.snapshot("verify")
    project.snapshot(*ROTATE)
    project.snapshot("rollback")
    assert [(project.root / path).read_text() for path in theirs] == theirs
    assert (project.root / "stable/lib/empty").is_dir()
    project.change({"sub": "now a file"})
    assert "b.o is not of the snapshot, and is in the way" in project.refused(*ROTATE)


def test_a_stage_that_is_a_link_or_not_adopted_is_left_alone(project, tmp_path):
    project.change({"a": "1"})
    (project.root / "stable").mkdir(parents=True)
    (project.root / "stable/precious").touch()
    assert "snapshot adopt" in project.refused(*ROTATE)
    (project.root / "stable").rename(tmp_path / "elsewhere")
    (project.root / "stable").symlink_to(tmp_path / "elsewhere")
    assert "is not a folder" in project.refused(*ROTATE)


def test_the_gate_sees_the_candidate_in_its_place_for_each_variant(project, commits, tmp_path):
    project.check_out()
    gate = (
        f"echo $ANYCCL_SNAPSHOT_VARIANT $ROCM $ANYCCL_SNAPSHOT_STAGE $ANYCCL_SNAPSHOT_COMMIT $(cat {ROOT}/stable/lib/a"
        f" {ROOT}/last-stable/lib/a $ANYCCL_SNAPSHOT_DIR/a $ANYCCL_SNAPSHOT_PREVIOUS/a {SOURCE}/a) >> {tmp_path}/seen;"
        " touch $ANYCCL_SNAPSHOT_DIR/litter $ANYCCL_SNAPSHOT_SCRATCH/x; echo said; [ $ROCM != $BAD ]"
    )
    project.configure(f"[gate]\ncommand = '{gate}'\n[variants.new]\nROCM = '7'\n[variants.'old/er']\nROCM = '6'\n")
    message = project.refused(*ROTATE, env=os.environ | {"BAD": "6"})
    assert "the gate for old/er exited with status 1, so nothing was changed" in message
    assert "  said" in message
    expected = [f"{variant} stable {commits[2]} 21212" for variant in ("new 7", "old/er 6")]
    assert (tmp_path / "seen").read_text().splitlines() == expected
    project.snapshot(*ROTATE, env=os.environ | {"BAD": "5"})
    assert project.drift(status=0) == {}
    assert "the gate" in project.refused("rollback", "--gate", "false")
    project.snapshot("rollback", "--no-gate")
    assert len((tmp_path / "seen").read_text().splitlines()) == 4


def test_no_relative_path_leads_the_gate_to_the_old_stage(project, commits):
    script = '#!/bin/sh\ncd "$(dirname "$(realpath "$0")")"; echo x > written;'
    script += f"[ ! -e ../build ] && grep 2 ../{ROOT}/stable/lib/a"
    write_tree(project.folder, {"ci/test": Program(script.encode()), "build/CMakeCache.txt": b""})
    project.snapshot(*ROTATE, "--gate", "ci/test")
    assert not (project.folder / "ci/written").exists()


def test_a_gate_can_neither_hang_nor_wait_for_its_own_lock(project, commits):
    project.configure("[gate]\ntimeout = 1")
    assert "timed out" in project.refused(*ROTATE, "--gate", "sleep 100")
    project.configure()
    nested = f"{BUILD}/bin/anyccl snapshot {{}} --snapshots-root {project.root}"
    assert "a gate cannot change" in project.refused(*ROTATE, "--gate", nested.format("rollback"))
    project.snapshot(*ROTATE, "--gate", nested.format("verify"))


def test_an_edit_during_the_gate_is_not_lost(project, commits):
    assert (
        "was changed while" in project.snapshot(*ROTATE, "--gate", f"echo fix >> {project.stable}/a", status=1).stderr
    )
    assert project.drift() == {"stable/a": "modified"}
    assert project.commits_of_stages() == [commits[1], commits[0]]


def test_a_kill_during_the_gate_is_undone(project, commits, tmp_path):
    gated = subprocess.Popen([*COMMAND, "--gate", f"touch {tmp_path}/started; sleep 100"], cwd=project.folder)
    wait_until((tmp_path / "started").exists)
    assert ".anyccl-work" not in project.git("status", "--porcelain", "--untracked-files")
    command = [BUILD / "bin/anyccl", "snapshot", "verify", "--snapshots-root", project.root]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as waiting:
        assert "Waiting for another anyccl" in waiting.stderr.readline()
        gated.kill()
        gated.wait()
        assert waiting.wait(60) == 0
    assert project.commits_of_stages() == [commits[1], commits[0]]
    assert not (project.root / ".anyccl-work").exists()
