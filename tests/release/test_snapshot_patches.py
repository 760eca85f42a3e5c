import os
import shutil
from pathlib import Path

import pytest

from archives import write_tree
from snapshots import LINES, ROOT, SOURCE, contents, edit
from toolchain import anyccl

CREATE = ["create", "--stage", "stable"]
PATCHES = {"a.cc": "modified", "gone": "removed", "new/file": "added", "run": "mode"}


@pytest.fixture
def patched(project):
    project.change({"a.cc": LINES, "gone": "1", "run": "1", "other": "1"})
    project.create()
    edit(project.stable / "a.cc", "line 2\n", "fixed\n")
    (project.stable / "gone").unlink()
    (project.stable / "run").chmod(0o755)
    (project.stable / "new").mkdir()
    (project.stable / "new/file").write_text("added\n")
    return project


def in_stage(stage):
    return {f"{stage}/{path}": kind for path, kind in PATCHES.items()}


def test_verify_and_diff_need_no_repository(patched):
    assert patched.drift() == in_stage("stable")
    patched.git("read-tree", "HEAD")
    patched.git("apply", "--cached", input=patched.snapshot("diff", status=1).stdout)
    assert len(patched.git("diff", "--cached", "--name-only").split()) == 4
    shutil.rmtree(patched.folder / ".git")
    assert patched.drift() == in_stage("stable")
    diffs = {patch["path"]: patch["diff"] for patch in patched.json("diff", status=1)["stages"][0]["patches"]}
    assert diffs["a.cc"] is None
    assert "+added" in diffs["new/file"]


def test_an_edit_that_keeps_size_and_time_is_drift(project):
    project.change({"a": "1", "link": ("120000", "a")})
    project.create()
    assert project.snapshot("diff").stdout == ""
    status = (project.stable / "a").stat()
    (project.stable / "a").write_text("2")
    os.utime(project.stable / "a", ns=(status.st_atime_ns, status.st_mtime_ns))
    (project.stable / "link").unlink()
    (project.stable / "link").write_text("a")
    assert project.drift() == {"stable/a": "modified", "stable/link": "mode"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metadata.txt", "commit: abc\n", "names the commit abc"),
        ("metadata.txt", None, "metadata.txt is missing"),
        ("hashes.txt", None, "snapshot adopt"),
        ("hashes.txt", "", "names no destination"),
        ("hashes.txt", "version: 2\n", "needs a newer anyccl"),
        ("hashes.txt", "version: 1\n<<<<<<< HEAD\n", "hashes.txt:2: this line is damaged"),
        ("hashes.txt", f"destination: lib\nfile 644 {'0' * 40} ../../x\n", "no path inside a snapshot"),
    ],
)
def test_damaged_records_do_not_verify(project, name, text, message):
    project.change({"a": "1"})
    project.create()
    path = project.root / "stable" / name
    path.unlink() if text is None else path.write_text(text)
    result = project.snapshot("verify", status=1)
    assert message in result.stdout + result.stderr


def test_a_new_stable_stops_for_patches_and_rotation_carries_them(patched):
    patched.change({"a.cc": LINES.replace("line 15\n", "upstream\n"), "run": "2"})
    for more in ([], ["--rotate"]):
        assert "would drop hand patches to a.cc, gone, new/file, run" in patched.refused(*CREATE, *more)
    before = contents(patched.stable)
    patched.create("--rotate", "--reapply-patches")
    assert contents(patched.last_stable) == before
    merged = LINES.replace("line 15\n", "upstream\n").replace("line 2\n", "fixed\n").encode()
    assert contents(patched.stable) == before | {"a.cc": ("100644", merged), "run": ("100755", b"2")}
    assert patched.drift() == in_stage("stable") | in_stage("last-stable")
    assert not patched.json(*CREATE, "--rotate", "--reapply-patches")["changed"]


def test_discarded_patches_are_kept_in_the_cache(patched):
    patched.change({"other": "2"})
    kept = Path(patched.create("--rotate", "--discard-patches").stderr.split("are kept in ")[1].strip())
    assert "fixed" in (kept / "a.cc").read_text()
    assert patched.drift() == in_stage("last-stable")
    assert "would drop" in patched.refused("create", "--stage", "last-stable")
    patched.change({"other": "3"})
    patched.create("--rotate")
    assert patched.drift(status=0) == {}


def test_patches_of_last_stable_alone_stop_a_rotation_and_those_of_stable_a_rollback(project):
    project.change({"a": LINES})
    project.create()
    project.change({"b": "1"})
    project.create("--rotate")
    edit(project.last_stable / "a", "line 2\n", "older fix\n")
    assert "the new last-stable would drop" in project.refused("rotate")
    edit(project.stable / "a", "line 12\n", "newer fix\n")
    assert "the new stable would drop" in project.refused("rollback")
    project.snapshot("rollback", "--reapply-patches")
    assert (project.stable / "a").read_text().count("fix") == 2


def test_a_patch_that_upstream_has_is_no_obstacle(project):
    project.change({"a.cc": LINES})
    project.create()
    edit(project.stable / "a.cc", "line 2\n", "fixed\n")
    project.change({"a.cc": LINES.replace("line 2\n", "fixed\n") + "more\n"})
    assert project.json(*CREATE)["stages"][0]["patches_contained"] == ["a.cc"]
    assert project.drift(status=0) == {}


def test_conflicts_change_nothing(patched, tmp_path):
    (tmp_path / "outside").mkdir()
    patched.change(
        {"a.cc": LINES.replace("line 2\n", "otherwise\n"), "gone": "2", "new": ("120000", f"{tmp_path}/outside")}
    )
    assert "do not merge into it: a.cc, gone, new/file" in patched.refused(*CREATE, "--reapply-patches")
    report = patched.json(*CREATE, "--reapply-patches", "--discard-patches")["stages"][0]
    assert (report["patches_reapplied"], report["patches_discarded"]) == (["run"], ["a.cc", "gone", "new/file"])
    assert not os.listdir(tmp_path / "outside")


def test_a_patch_to_a_rewritten_file_merges_also_after_a_rotation(project):
    text = f'X = "//{SOURCE}:x"\n{LINES}'
    project.change({"BUCK": text})
    project.configure('[[rewrite]]\nkind = "labels"')
    project.create()
    edit(project.stable / "BUCK", "line 8\n", "fixed\n")
    project.change({"BUCK": text + "more\n"})
    project.create("--rotate", "--reapply-patches")
    assert (project.stable / "BUCK").read_text().endswith(LINES.replace("line 8\n", "fixed\n") + "more\n")
    diff = project.snapshot("diff", "--stage", "last-stable", status=1).stdout
    assert [line for line in diff.splitlines() if line[0] in "+-" and line[1] not in "+-"] == ["-line 8", "+fixed"]
    edit(project.last_stable / "BUCK", "fixed\n", "line 8\n")
    project.snapshot("verify", "--stage", "last-stable")


def test_accepted_patches_pass_verify_and_are_still_guarded(patched):
    assert len(patched.json("accept")["accepted"]) == 4
    assert patched.drift(status=0) == in_stage("stable")
    patched.change({"a.cc": LINES + "more\n"})
    assert "would drop" in patched.refused(*CREATE)
    patched.create("--rotate", "--reapply-patches")
    patched.snapshot("verify")
    edit(patched.last_stable / "a.cc", "fixed", "again")
    patched.snapshot("verify", status=1)


def test_a_lost_patch_or_stage_is_drift(project):
    project.change({"a": "1"})
    project.create()
    (project.stable / "a").write_text("2")
    project.snapshot("accept")
    (project.stable / "a").write_text("1")
    assert "the accepted patch to a is gone" in project.snapshot("verify", status=1).stdout
    project.snapshot("accept")
    project.snapshot("rotate")
    shutil.rmtree(project.root / "stable")
    assert "rotated from is gone" in project.snapshot("verify", status=1).stdout
    project.snapshot("rollback")
    project.snapshot("verify")


def test_standing_patches_need_no_flag(patched):
    patched.snapshot("accept", "--standing")
    for number in range(2):
        patched.change({"a.cc": LINES + f"{number}\n"})
        patched.create("--rotate")
        assert patched.drift(status=0) == in_stage("stable") | in_stage("last-stable")


def script_stage(project, stage, commit, metadata):
    """Writes a stage the way that create_snapshot.py does."""
    folder = project.root / stage / "comms/lib"
    (folder / "develop").mkdir(parents=True)
    for path in ("develop/a.cc", "develop/b.cc"):
        (folder / path).write_text(project.git("show", f"{commit}:{SOURCE}/{path}") + "\n")
    (folder / "BUCK").write_text(f'load("@fbcode//comms/lib/snapshots/{stage}/comms/lib:config.bzl", "FLAGS")\n')
    (folder / "config.bzl").write_text(f'FLAGS = [\n    "-I",\n    "{ROOT}/{stage}",\n    "-DA",\n]\n')
    (project.root / stage / "metadata.txt").write_text(metadata)
    return folder


@pytest.fixture
def history(project):
    files = {
        "BUCK": 'load("@fbcode//comms/lib:config.bzl", "FLAGS")\n',
        "config.bzl": 'FLAGS = ["-DA"]\n',
        "README.md": "",
        "develop/b.cc": "b\n",
        "develop/tests/t.cc": "",
    }
    return [project.change(files | {"develop/a.cc": LINES + f"{number}\n"}) for number in range(3)]


def the_teams_command(project, commit, *more, status=0):
    flags = ["--commit", commit[:6], "--rotate", "--snapshots-root", "comms/lib/snapshots", "--repo-root", ".."]
    return anyccl("snapshot", *CREATE, *flags, *more, cwd=project.folder / "fbcode", status=status)


def test_adopt_and_go_on_with_the_teams_command(project, history):
    script_stage(project, "last-stable", history[0], f"# A comment\r\ncommit: {history[0]}\r\ncreated_by: someone\r\n")
    august = f"source_commit: {history[1][:12]}\nsource_commit_date: 2026-01-30 10:51 -0800\nfbsource_revision: abc\n"
    script_stage(project, "stable", history[1], august)
    before = contents(project.root)
    assert "snapshot adopt" in the_teams_command(project, history[2], status=1).stderr
    project.snapshot("adopt", "--dry-run")
    assert contents(project.root) == before

    adoption = project.json("adopt")
    assert (adoption["source"], adoption["destination"]) == (SOURCE, "comms/lib")
    assert [(stage["patches_known"], stage["patches"]) for stage in adoption["stages"]] == [(True, [])] * 2
    assert contents(project.root).items() >= before.items()
    assert not project.json("adopt")["changed"]
    project.snapshot("verify")
    assert project.json("status")["stages"][0]["commit_date"] == "2026-01-30 10:51 -0800"

    assert the_teams_command(project, history[2]).stderr == ""
    assert project.commits_of_stages() == [history[2], history[1][:12]]
    stable = contents(project.root / "stable/comms/lib")
    assert sorted(stable) == ["BUCK", "config.bzl", "develop/a.cc", "develop/b.cc"]
    assert stable["BUCK"] == before["stable/comms/lib/BUCK"]
    assert stable["config.bzl"][1].decode() == f'FLAGS = ["-I{ROOT}/stable", "-DA"]\n'
    assert all(b"/stable" not in data for _, data in contents(project.root / "last-stable").values())
    assert "fbsource_revision: abc" in (project.root / "last-stable/metadata.txt").read_text()


def test_adopt_recovers_hand_patches(project, history):
    folder = script_stage(project, "stable", history[0], f"commit: {history[0]}\n")
    edit(folder / "develop/a.cc", "line 2\n", "fixed\n")
    edit(folder / "config.bzl", "-DA", "-DB")
    (folder / "develop/b.cc").unlink()
    project.snapshot("adopt")
    expected = {"config.bzl": "modified", "develop/a.cc": "modified", "develop/b.cc": "removed"}
    assert project.drift() == {f"stable/{path}": kind for path, kind in expected.items()}
    assert "would drop" in the_teams_command(project, history[2], status=1).stderr
    the_teams_command(project, history[2], "--reapply-patches")
    assert (folder / "develop/a.cc").read_text() == LINES.replace("line 2\n", "fixed\n") + "2\n"


def test_the_scripts_other_edits_stand(project, history):
    selector = 'alias(name = "lib", actual = select({"a": "//comms/lib/snapshots/last-stable:lib"}))\n'
    buck = f'load("@fbcode//comms/lib:config.bzl", "FLAGS")\n{LINES}'
    buck += 'x(preprocessor_flags = F, deps = ["//comms/lib/tools:t"])\n'
    first = project.change({"BUCK": buck + selector, "tools/BUCK": ""})
    folder = script_stage(project, "stable", first, f"commit: {first}\n")
    edited = buck.replace("comms/lib:", "comms/lib/snapshots/stable/comms/lib:").replace(
        "= F,", "= COMMON_PRE_COMPILER_FLAGS + F,"
    )
    (folder / "BUCK").write_text(edited + 'alias(name = "lib", actual = ":lib-dev")\n')
    edit(folder / "config.bzl", '"-DA",', '"-DA",\n    "-Wno-deprecated-this-capture",')
    older = project.root / "last-stable"
    shutil.copytree(folder / "develop", older / "lib/develop")
    project.snapshot("adopt")
    project.snapshot("verify")
    expected = contents(folder)
    second = project.change({"BUCK": buck.replace("line 9\n", "new\n") + selector})
    assert "live source" not in the_teams_command(project, second).stderr
    assert contents(folder) == expected | {"BUCK": ("100644", expected["BUCK"][1].replace(b"line 9\n", b"new\n"))}
    assert not (older / "lib").exists()
    project.snapshot("verify")


def test_adopt_says_when_patches_are_unknown(project, history):
    script_stage(project, "stable", history[0], f"commit: {'12' * 20}\n")
    assert "hand patches of stable are unknown" in project.snapshot("adopt").stderr
    project.snapshot("verify")
    assert "earlier ones are unknown" in project.snapshot("status").stdout
    assert "files of the old stable are kept in" in the_teams_command(project, history[2]).stderr
    assert "develop/tests/t.cc" not in contents(project.root / "stable/comms/lib")


@pytest.mark.parametrize("knows_commit", [True, False])
def test_adopt_does_not_widen_a_stage(project, history, knows_commit):
    folder = script_stage(project, "stable", history[0], f"commit: {history[0] if knows_commit else '12' * 20}\n")
    held = sorted(contents(folder))
    project.change({"maintenance.sh": "", "tools/x.py": ""})
    assert project.json("adopt", "--dry-run")["left_out"] == ["README.md", "maintenance.sh", "tools"]
    assert "it leaves out /maintenance.sh" in project.snapshot("adopt").stdout
    the_teams_command(project, project.change({"added-since.sh": "", "develop/new.cc": ""}))
    assert sorted(contents(folder)) == [*held, "develop/new.cc"]


def test_adopt_names_what_the_next_snapshot_will_add_if_it_cannot_tell(project, history):
    script_stage(project, "stable", history[0], f"commit: {'12' * 20}\n")
    project.change({"develop/c.cc": "", "develop/tools/x": "", "develop/tools/deep/y": ""})
    assert "excludes it: develop/c.cc, develop/tools/\n" in project.snapshot("adopt").stderr


def test_adopt_takes_the_selection_from_stable_alone(project, history):
    older = script_stage(project, "last-stable", history[0], f"commit: {history[0]}\n")
    write_tree(older, {"README.md": b"", "develop/tests/t.cc": b""})
    folder = script_stage(project, "stable", history[1], f"commit: {history[1]}\n")
    (folder / "by-hand").write_text("")
    held = sorted(contents(folder))
    project.snapshot("adopt")
    assert project.drift() == {"stable/by-hand": "added"}
    the_teams_command(project, history[2], "--reapply-patches")
    assert sorted(contents(folder)) == held


def test_adopt_finds_a_source_that_is_elsewhere(project):
    commit = project.change({"a": "1", "src/b": "2"}, {"other/lib/c": "3"})
    root = project.folder / "frozen"
    (root / "stable/lib/src").mkdir(parents=True)
    (root / "stable/lib/a").write_text("1")
    (root / "stable/lib/src/b").write_text("2")
    (root / "stable/metadata.txt").write_text(f"commit: {commit}\n")
    assert (
        f"the source is {SOURCE}, and a stage has it in lib"
        in anyccl("snapshot", "adopt", "--snapshots-root", root).stdout
    )
    anyccl("snapshot", "verify", "--snapshots-root", root)
