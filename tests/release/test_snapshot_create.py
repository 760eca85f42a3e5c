import hashlib
import json
import os
import random
import shutil

import pytest

from histories import Repository, git, submodule
from snapshots import IDENTITY, ROOT, SOURCE, contents, times
from toolchain import anyccl, run

ODD_FILES = {
    "run.sh": ("100755", b"#!/bin/sh\n"),
    "link": ("120000", b"src/ring.cc"),
    "dangling": ("120000", b"../../nowhere"),
    "empty": ("100644", b""),
    "src/ring.cc": ("100644", b"one\r\ntwo\n$Id$ $Format:%H$"),
    "src/dos.bat": ("100644", b"one\r\ntwo\r\n"),
    "src/unix.bat": ("100644", b"one\ntwo\n"),
    "large": ("100644", random.Random(1).randbytes(700_000)),
    ".gitattributes": ("100644", b"*.cc text ident export-subst\n*.bat text eol=crlf\nempty export-ignore\n"),
    ".gitignore": ("100644", b"*.gen\nbuild/\n"),
    "table.gen": ("100644", b"tracked though ignored"),
    "build/rules.mk": ("100644", b"so is this"),
    **dict.fromkeys(["-rf", "a b/ c ", "new\nline", "ü�", '%41"\\*?[', ":(top)x", "#x"], ("100644", b"x")),
}


def test_files_are_the_commits_blobs_whatever_the_checkout_and_the_umask(project):
    commit = project.change(ODD_FILES, subject="The subject \x1b[2J\nand more")
    project.check_out()
    (project.folder / SOURCE / "run.sh").write_text("not committed")
    (project.folder / SOURCE / "untracked").touch()
    project.git("config", "core.autocrlf", "true")
    assert "\x1b" not in project.create(umask=0o077).stdout
    assert contents(project.stable) == ODD_FILES
    assert project.stable.stat().st_mode & 0o777 == 0o755
    metadata = dict(line.split(": ", 1) for line in (project.root / "stable/metadata.txt").read_text().splitlines())
    assert list(metadata) == ["commit", "commit_date", "commit_description", "snapshot_created", "created_by"]
    assert list(metadata.values())[:3] == [commit, "2026-01-05 08:10 +0000", "The subject ?[2J"]


@pytest.mark.parametrize("autocrlf", ["false", "true"])
def test_create_commit_clone_verify(project, tmp_path, autocrlf):
    project.change(ODD_FILES, {".gitattributes": "* text=auto\n", ".gitignore": "large\n*.txt\n"})
    project.check_out()
    project.create()
    project.change({"more": "1"})
    project.create("--rotate")
    project.commit_snapshots()
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "--config", f"core.autocrlf={autocrlf}", project.folder, clone)
    assert (clone / ROOT / "stable/lib/src/unix.bat").read_bytes() == b"one\r\ntwo\r\n"
    anyccl("snapshot", "verify", "--snapshots-root", clone / ROOT)
    anyccl("snapshot", "create", "--stage", "stable", "--rotate", "--snapshots-root", clone / ROOT)
    assert contents(clone / ROOT / "last-stable/lib").keys() == ODD_FILES.keys()
    for path, text in {"src/unix.bat": b"one\r\nthree\r\n", "run.sh": b"#!/bin/sh\r\n"}.items():
        (clone / ROOT / "stable/lib" / path).write_bytes(text)
    output = anyccl("snapshot", "verify", "--snapshots-root", clone / ROOT, status=1).stdout
    assert "modified lib/src/unix.bat" in output
    assert ("modified lib/run.sh" in output) or autocrlf == "true"


def test_a_nested_working_tree_encoding_gets_a_warning_whose_advice_works(project, tmp_path):
    rule = "*.rc working-tree-encoding=UTF-16\n"
    project.change({"win/.gitattributes": "*.c text\n" + rule, "win/a.rc": "text\n", ".gitattributes": "# " + rule})
    warnings = project.create().stderr
    assert (warnings.count("working-tree-encoding"), warnings.count("win/.gitattributes sets")) == (1, 1)
    project.configure('exclude = ["/win/.gitattributes"]')
    assert "working-tree-encoding" not in project.create().stderr
    project.commit_snapshots()
    git(tmp_path, "clone", project.folder, tmp_path / "clone")
    anyccl("snapshot", "verify", "--snapshots-root", tmp_path / "clone" / ROOT)


@pytest.mark.parametrize("ignored", ["", "*\n!*/\n!*.c\n"])
def test_snapshots_that_are_committed_in_another_repository(project, tmp_path, ignored):
    project.change({".gitignore": "*.h", "a.c": "", "generated.h": ""})
    other = Repository(tmp_path / "other")
    (other.folder / ".gitignore").write_text(ignored)
    flags = ["--snapshots-root", "frozen", "--repo-root", project.folder]
    anyccl("snapshot", "create", "--stage", "stable", "--source", SOURCE, *flags, cwd=other.folder)
    other.git("add", "--all")
    other.git(*IDENTITY, "commit", "--message", "Snapshot")
    git(tmp_path, "clone", other.folder, "clone")
    anyccl("snapshot", "verify", *flags, cwd=tmp_path / "clone")


def test_a_second_run_changes_nothing_and_unchanged_files_keep_their_times(project):
    first = project.change({"same": "1", "changes": "1", "goes/away": "1"})
    project.create()
    second = project.change({"changes": "2", "goes/away": None, "comes": "1"})
    before = times(project.stable)
    report = project.json("create", "--stage", "stable", "--rotate")["stages"][1]
    assert [report[key] for key in ("files", "added", "modified", "removed", "previous_commit")] == [3, 1, 1, 1, first]
    after = times(project.stable)
    assert after[f"{project.stable}/same"] == before[f"{project.stable}/same"]
    assert after[f"{project.stable}/changes"] > before[f"{project.stable}/changes"]
    assert not (project.stable / "goes").exists()

    project.commit_snapshots()
    state = contents(project.root), times(project.root)
    for more in ([], ["--rotate"], ["--rotate", "--commit", second[:8]]):
        assert not project.json("create", "--stage", "stable", *more)["changed"]
        assert (contents(project.root), times(project.root)) == state
    assert project.commits_of_stages() == [second, first]


def test_rotate_and_roll_back(project):
    first = project.change({"a": "1"})
    assert "has no stable" in project.refused("rotate")
    assert not project.root.exists()
    project.create()
    created = (project.root / "stable/metadata.txt").read_text()
    assert "has no last-stable" in project.refused("rollback")
    project.snapshot("create", "--rotate-only")
    assert (project.root / "stable/metadata.txt").read_text() == created
    assert (project.root / "last-stable/metadata.txt").read_text() == created + "rotated_from: stable\n"
    project.change({"a": "2"})
    project.create()
    written = (project.stable / "a").stat().st_mtime_ns
    project.snapshot("rollback")
    assert project.commits_of_stages() == [first, first]
    assert (project.stable / "a").read_text() == "1"
    assert (project.stable / "a").stat().st_mtime_ns > written
    assert (project.root / "stable/metadata.txt").read_text() == created
    assert not project.json("rollback")["changed"]


def test_the_root_inside_the_source_is_left_out(project):
    project.change({"a": "1", "snapshots-of-others/b": "1"})
    project.check_out()
    project.create()
    project.commit_snapshots()
    project.change({"a": "2"})
    project.create("--rotate")
    assert sorted(contents(project.stable)) == ["a", "snapshots-of-others/b"]


@pytest.mark.parametrize(
    ("flags", "place"), [([], "lib"), (["--whole-path"], SOURCE), (["--destination", "comms/lib/"], "comms/lib")]
)
def test_first_use_writes_the_settings(project, flags, place):
    project.change({"a": "1"})
    base = ["snapshot", "create", "--stage", "stable", "--snapshots-root", "../frozen", "--repo-root", ".."]
    (here := project.folder / "fbcode").mkdir()
    assert "--source" in anyccl(*base, cwd=here, status=1).stderr
    anyccl(*base, "--source", "comms/lib", *flags, cwd=here)
    project.change({"a": "2"})
    anyccl(*base, cwd=here)
    assert (project.folder / "frozen/stable" / place / "a").read_text() == "2"
    assert "has the source" in anyccl(*base, "--source", "fbcode", cwd=here, status=1).stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('exclude = ["tests", "*.md"]', "BUCK src/BUCK src/a.cc src/contests/b.h"),
        ('exclude = ["/tests", "src/**/*.h", "READ?E.[l-n]d"]', "BUCK src/BUCK src/a.cc src/tests/t.cc"),
        ('include = ["/BUCK", "src/**"]\nexclude = ["tests/"]', "BUCK src/BUCK src/a.cc src/contests/b.h"),
        ('include = "BUCK"', "BUCK src/BUCK"),
    ],
)
def test_includes_and_excludes(project, settings, expected):
    paths = ["BUCK", "README.md", "src/BUCK", "src/a.cc", "src/contests/b.h", "src/tests/t.cc", "tests/t.cc"]
    project.change(dict.fromkeys(paths, ""))
    project.configure(settings)
    project.create()
    assert sorted(contents(project.stable)) == expected.split()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('include = ["a", "typo/**"]', "'typo/**' matches nothing"),
        ('exclude = ["*"]', "no file"),
        ("exlude = []", "snapshot.toml:3: unknown key 'exlude'; did you mean 'exclude'"),
        ('exclude = ["!a"]', "snapshot.toml:3: '!a': a pattern cannot be negated"),
        ('[[rewrite]]\nkind = "labels"\ncell_root = ""', "snapshot.toml:5: rewrite: cell_root must be a path"),
        ("version = 2", "needs a newer anyccl"),
        ("include = [", "snapshot.toml:3"),
        ('[[rewrite]]\nregex = "("\nreplace = ""', "snapshot.toml:4: '(' is not a regular expression"),
        ('[[rewrite]]\nliteral = "1"', "snapshot.toml:3"),
        ('[[rewrite]]\nliteral = "2"\nreplace = ""', "snapshot.toml:3: the rule for '2' matches nothing in 1 file"),
        ('[[rewrite]]\nfiles = ["a", "b"]\nliteral = "1"\nreplace = ""', "'b' matches no file"),
        ('[[rewrite]]\nkind = "labels"', "the rule for labels matches nothing"),
    ],
)
def test_settings_that_cannot_be_met(project, settings, message):
    project.change({"a": "1"})
    project.create()
    project.change({"a": "11"})
    project.configure(settings)
    assert message in project.refused("create", "--stage", "stable", "--rotate")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--stage", "dev"],
        ["--stage", "stable", "--commit", ""],
        ["--stage", "stable", "--gate="],
        ["--stage", "last-stable", "--rotate"],
        ["--rotate-only", "--commit", "HEAD"],
        ["--stage", "stable", "--destination", "../x"],
        ["--stage", "stable", "--gate", "true", "--no-gate"],
    ],
)
def test_wrong_usage(project, arguments):
    project.snapshot("create", *arguments, status=2)
    assert not project.root.exists()


def test_a_dry_run_writes_nothing(project):
    project.change({"a": "1"})
    assert "stable would be" in project.create("--dry-run").stdout
    assert not project.root.exists()
    project.create()
    project.change({"a": "2"})
    project.create("--rotate")
    project.change({"a": "3"})
    (project.stable / "b").touch()
    before = contents(project.root), times(project.root), project.root.stat().st_mtime_ns
    for command in (["create", "--stage", "stable", "--rotate"], ["rotate"], ["rollback"]):
        assert project.json(*command, "--dry-run", "--discard-patches", "--gate", "false")["changed"]
    assert project.json("accept", "--dry-run")["accepted"]
    assert (contents(project.root), times(project.root), project.root.stat().st_mtime_ns) == before
    assert not os.listdir(os.environ["ANYCCL_CACHE_DIR"])


def test_submodules_are_resolved_or_refused_by_name(project, tmp_path):
    inner, outer = Repository(tmp_path / "inner"), Repository(tmp_path / "outer")
    pinned = outer.commit({"o": "pinned"} | submodule("deep", inner.folder, inner.commit({"i": "deep"})))
    outer.commit({"o": "later"})
    project.change({"a": "1"}, submodule(f"{SOURCE}/third/outer", outer.folder, pinned))
    project.check_out()
    assert f"submodule {SOURCE}/third/outer is not here" in project.refused("create", "--stage", "stable")
    for settings in ('exclude = ["third"]', 'include = ["/a"]'):
        project.configure(settings)
        project.create()
        assert list(contents(project.stable)) == ["a"]
    project.configure('exclude = [".gitmodules"]')
    project.git("-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    git(project.folder / SOURCE / "third/outer", "checkout", "main")
    project.create()
    assert {path: data for path, (_, data) in contents(project.stable).items()} == {
        "a": b"1",
        "third/outer/o": b"pinned",
        "third/outer/deep/i": b"deep",
    }
    inside = ["--snapshots-root", "other", "--source", f"{SOURCE}/third/outer/deep"]
    anyccl("snapshot", "create", "--stage", "stable", *inside, cwd=project.folder)
    assert (project.folder / "other/stable/deep/i").read_text() == "deep"


def test_lfs_files_are_resolved_or_refused_by_name(project, tmp_path):
    data = random.Random(2).randbytes(100_000)
    (project.folder / SOURCE).mkdir(parents=True)
    (project.folder / SOURCE / "table.bin").write_bytes(data)
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    project.git("add", ".")
    project.git(*IDENTITY, "commit", "--message", "Add a table")
    assert hashlib.sha256(data).hexdigest() in project.git("show", f"HEAD:{SOURCE}/table.bin")
    project.create()
    assert contents(project.stable) == {"table.bin": ("100644", data)}

    clone = tmp_path / "clone"
    git(tmp_path, "clone", "--no-checkout", f"file://{project.folder}", clone)
    git(clone, "lfs", "install", "--local")
    command = ["snapshot", "create", "--stage", "stable", "--snapshots-root", clone / ROOT]
    anyccl(*command)
    assert (clone / ROOT / "stable/lib/table.bin").read_bytes() == data
    for folder in (clone, project.folder):
        shutil.rmtree(folder / ".git/lfs/objects")
    assert f"{SOURCE}/table.bin: it is in Git LFS" in anyccl(*command, status=1).stderr


def test_a_partial_clone_fetches_once(project, tmp_path):
    project.change({f"file{number}": str(number) for number in range(150)})
    project.git("config", "uploadpack.allowFilter", "true")
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "--no-checkout", "--filter=blob:none", f"file://{project.folder}", clone)
    anyccl("snapshot", "create", "--stage", "stable", "--snapshots-root", clone / ROOT)
    assert len(contents(clone / ROOT / "stable/lib")) == 150
    assert len(list((clone / ".git/objects/pack").glob("*.pack"))) == 2


def test_a_repository_with_sha256_names(tmp_path):
    git(tmp_path, "init", "--object-format=sha256")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a").write_text("1\n")
    git(tmp_path, "add", ".")
    git(tmp_path, *IDENTITY, "commit", "--message", "One")
    root = ["--snapshots-root", tmp_path / "lib/snapshots"]
    anyccl("snapshot", "create", "--stage", "stable", *root)
    anyccl("snapshot", "verify", *root)
    (tmp_path / "lib/snapshots/stable/lib/a").write_text("2\n")
    assert "-1\n+2\n" in anyccl("snapshot", "diff", *root, status=1).stdout


def test_a_commit_cannot_write_outside_the_stage(project):
    tree = project.git("mktree", input=f"100644 blob {project.git('hash-object', '-w', '--stdin', input='')}\tx\n")
    for name in ["..", *reversed(SOURCE.split("/"))]:
        tree = project.git("mktree", input=f"040000 tree {tree}\t{name}\n")
    commit = project.git(*IDENTITY, "commit-tree", tree, "-m", "Crafted")
    assert "would not check out" in project.refused("create", "--stage", "stable", "--commit", commit)


@pytest.mark.parametrize("folder", [SOURCE, "."])
def test_from_a_folder_of_another_system(tmp_path, folder):
    source = tmp_path / SOURCE
    (tmp_path / ".sl").mkdir()
    (source / "sub/.hg").mkdir(parents=True)
    (source / "sub/.hg/store").touch()
    (source / "run").write_text("1")
    (source / "run").chmod(0o700)
    (source / "link").symlink_to("run")
    command = ["snapshot", "create", "--stage", "stable", "--rotate", "--snapshots-root", ROOT, "--json"]
    assert "--from-dir" in anyccl(*command, cwd=tmp_path, status=1).stderr

    def changes(*more):
        return json.loads(anyccl(*command, "--from-dir", folder, *more, cwd=tmp_path).stdout)["changed"]

    assert changes("--commit", "abc123")
    assert not changes("--commit", "abc123")
    (source / "run").write_text("2")
    assert changes()
    assert not changes()
    for stage, text in (("stable", b"2"), ("last-stable", b"1")):
        assert contents(tmp_path / ROOT / stage / "lib") == {"run": ("100755", text), "link": ("120000", b"run")}
    assert "abc123" in anyccl("snapshot", "status", "--snapshots-root", ROOT, cwd=tmp_path).stdout
    run("mkfifo", source / "pipe")
    assert "pipe cannot be" in anyccl(*command, "--from-dir", folder, cwd=tmp_path, status=1).stderr


def test_status(project):
    project.change({"a": "1"})
    project.create()
    project.change({"a": "2"})
    project.create("--rotate")
    project.commit_snapshots()
    project.change({"a": "3"})
    project.change({}, {"elsewhere": "1"})
    stages = project.json("status")["stages"]
    assert [(each["behind"], each["behind_in_source"], each["ahead"], each["age_days"]) for each in stages] == [
        (3, 1, 0, 0),
        (4, 2, 0, 0),
    ]
    assert "3 commits behind, 1 of them in the source" in project.snapshot("status").stdout
