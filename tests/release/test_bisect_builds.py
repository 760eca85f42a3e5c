"""Stores of each kind, the cache, bases, and faults of fetching."""

import collections
import io
import json
import os
import shlex
import shutil
import signal
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from archives import Program, Symlink, read_tree, write_tree
from bisecting import CONFIRMING, Case, tool, write_artifact
from servers import Reply, is_gone, wait_until
from toolchain import ROOT, anyccl_json

TOPOLOGY = """
[build_stages.all]
artifact_groups = ["all"]
[artifact_groups.all]
[artifacts.tool]
artifact_group = "all"
type = "target-neutral"
[artifacts.middle]
artifact_group = "all"
type = "target-neutral"
artifact_deps = ["tool"]
[artifacts.app]
artifact_group = "all"
type = "target-neutral"
artifact_deps = ["middle"]
[artifacts.other]
artifact_group = "all"
type = "target-neutral"
artifact_deps = ["tool"]
"""


def cache():
    return Path(os.environ["ANYCCL_CACHE_DIR"])


def downloads(server):
    return collections.Counter(
        asked.path for asked in server.requests if asked.path.endswith(".zst") and asked.method == "GET"
    )


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path, 12).archives()


@pytest.mark.parametrize("has_checksums", [True, False])
def test_no_content_comes_twice(case, server, has_checksums):
    for path in [] if has_checksums else list(case.store.glob("*/*.sha256sum")):
        path.unlink()
    report = case.serve(server).run("[ $n -lt 5 ] && [ -f $ROCM_PATH/lib/data ]")
    assert report["culprit"] == case.commits[5]
    assert sum(count for path, count in downloads(server).items() if "data_lib" in path) == 1
    assert set(downloads(server).values()) == {1}
    assert report["downloads"] == len(downloads(server)) - 1
    server.requests.clear()
    assert case.run("[ $n -lt 5 ]", "--no-prefetch")["downloads"] == 0
    assert not downloads(server)


def test_the_next_builds_come_while_a_test_runs_unless_it_is_timed(case, server):
    case.serve(server)
    newest = f"/{case.commits[-1]}/tool_run_generic.tar.zst"
    case.run("sleep 0.5; echo 1", "--metric=(.+)", "--max-runs=1", status=3)
    assert newest not in downloads(server)
    with case.start("until [ -f go ]; do sleep 0.05; done", "--max-runs=1") as search:
        wait_until(lambda: newest in downloads(server))
        (case.folder / "go").touch()
        search.communicate()
    assert search.returncode == 3


def test_a_prefetch_that_stalls_holds_nothing_up(case, server):
    stall = threading.Event()
    server.faults[f"/{case.commits[9]}/tool_run_generic.tar.zst"] = [Reply(200, b"x" * 99, cut_at=9, stall=stall)]
    report = case.serve(server).run("sleep 0.2; [ $n -lt 2 ]")
    assert (report["culprit"], report["gaps"]) == (case.commits[2], [])
    assert f"/{case.commits[9]}/tool_run_generic.tar.zst" in downloads(server)
    stall.set()


@pytest.mark.parametrize("what", ["index.html", "tool_run_generic.tar.zst"])
def test_could_not_fetch_is_neither_bad_nor_final(case, server, what):
    case.serve(server)
    server.faults[f"/{case.commits[5]}/{what}"] = [Reply(503)] * 99
    report = case.run("[ $n -lt 5 ]", status=3)
    assert (case.numbers(report["candidates"]), case.gaps(report)) == ([5, 6], {5: "could-not-fetch"})
    server.faults.clear()
    report = case.run("[ $n -lt 5 ]")
    assert (report["culprit"], report["gaps"]) == (case.commits[5], [])
    # The two answers share one side, which is confirmed only once.
    assert len(case.tested()) == len(set(case.tested())) + 2 * CONFIRMING - 1

    server.faults[f"/{case.commits[-1]}/index.html"] = [Reply(503)] * 99
    assert "could not fetch the build of" in case.bisect("run", *case.flags, "--", "true", status=1).stderr


def test_a_corrupt_or_incomplete_build_is_a_gap(case):
    (case.store / case.commits[5] / "tool_run_generic.tar.zst").write_bytes(b"torn")
    (case.store / case.commits[6] / "data_lib_generic.tar.zst").unlink()
    script = "[ $n -lt 7 ] && [ -f $ROCM_PATH/lib/data ]"
    report = case.run(script, status=3)
    assert case.gaps(report) == {5: "could-not-fetch", 6: "no-build"}
    assert "lacks data_lib_generic" in report["gaps"][1]["reason"]
    assert case.numbers(case.run(script, "--allow-incomplete", status=3)["candidates"]) == [5, 6]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_resuming_after_a_signal_in_a_test(case, how):
    script = "[ $(wc -l < tested) != 4 ] || { sleep 100 & echo $! > pid; wait; }; [ $n -lt 5 ]"
    with case.start(script) as search:
        wait_until(lambda: (case.folder / "pid").exists() and (case.folder / "pid").read_text())
        assert json.loads(case.bisect("log", "--json").stdout)["runs"] == 3
        assert "another anyccl" in case.bisect("reset", status=1).stderr
        search.send_signal(how)
        assert ("the same command resumes" in search.stderr.read()) == (how == signal.SIGINT)
    with next(cache().glob("bisect-1/searches/*/journal.jsonl")).open("a") as journal:
        journal.write('{"event":"ru')
    report = case.run(script)
    assert is_gone((case.folder / "pid").read_text())
    assert report["culprit"] == case.commits[5]
    assert report["runs"] == len(set(case.tested())) + CONFIRMING == len(case.tested()) - 1


def test_resuming_after_a_kill_in_a_download(case, server):
    case.serve(server)
    path, stall = f"/{case.commits[6]}/tool_run_generic.tar.zst", threading.Event()
    server.faults[path] = [Reply(200, server.files[path], cut_at=40, stall=stall)]
    with case.start("[ $n -lt 5 ]", "--no-prefetch") as search:
        wait_until(lambda: path in downloads(server) and any(part.stat().st_size for part in cache().glob("*/*.part")))
        search.kill()
    stall.set()
    assert case.run("[ $n -lt 5 ]")["culprit"] == case.commits[5]
    assert len(case.tested()) == len(set(case.tested())) + CONFIRMING
    assert server.asked_for(path)[-1].headers["Range"] == "bytes=40-"


def test_an_edited_script_or_a_finished_search_starts_over(case):
    for culprit in (3, 9):
        write_tree(case.folder, {"test.sh": f"[ $(tool) -lt {culprit} ]".encode()})
        command = ["run", *case.flags, "--json", "--", "sh", "test.sh"]
        assert json.loads(case.bisect(*command[:1], "--max-runs=4", *command[1:], status=3).stdout)["runs"] == 4
    assert json.loads(case.bisect(*command).stdout)["culprit"] == case.commits[9]
    for culprit in (3, 9):
        (case.folder / "culprit").write_text(str(culprit))
        assert case.run("[ $n -lt $(cat culprit) ]")["culprit"] == case.commits[culprit]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["sh", "-c", "cd sub && ./check"], "sub/check"),
        (["sh", "-c", "./check;true"], "check"),
        (["sh", "-e", "my check"], "my check"),
    ],
)
def test_a_script_is_noticed_however_it_is_named(case, command, name):
    for text, words in ((b"true", "searching"), (b"true", "resuming"), (b"exit 0", f"a change to {name}")):
        write_tree(case.folder, {name: text if " " in name else Program(text)})
        assert words in case.bisect("run", *case.flags, "--max-runs=1", "--", *command, status=3).stderr


@pytest.mark.parametrize("is_left_over", [False, True])
def test_a_program_that_the_test_makes_does_not_count(case, is_left_over):
    write_tree(case.folder, {"made": tool(99)} if is_left_over else {})
    script = "cp $ROCM_PATH/bin/tool made && [ $(./made) -lt 5 ]"
    case.run(script, "--max-runs=3", status=3)
    assert case.run(script)["runs"] == len(case.tested()) == len(set(case.tested())) + CONFIRMING


def test_damaged_journals_are_refused(tmp_path):
    session = shutil.copytree(ROOT / "tests/stored/bisect-1", tmp_path / "session")
    journal = session / "journal.jsonl"
    text = journal.read_text()
    for damage, words in {'"version":1': "a newer anyccl", '"position":0': "outside the range"}.items():
        journal.write_text(text.replace(damage, damage[:-1] + "99"))
        assert words in Case(tmp_path / words, 0).bisect("log", "--session", session, status=1).stderr


def test_a_test_that_damages_its_build_spoils_no_other(case):
    damage = "grep -q same $ROCM_PATH/lib/data || exit 255; echo damaged > $ROCM_PATH/lib/data; [ $n -lt 5 ]"
    for _ in range(2):
        assert case.run(damage)["culprit"] == case.commits[5]


def test_the_cache_keeps_to_its_size(case, monkeypatch):
    monkeypatch.setenv("ANYCCL_CACHE_SIZE", "60")
    assert case.run("[ $n -lt 5 ]", "--no-prefetch")["culprit"] == case.commits[5]
    assert 1 <= len(list(cache().glob("bisect-1/builds/*/*/*"))) <= 3


def test_families_and_platforms_stay_apart(tmp_path):
    case = Case(tmp_path, 6)
    culprits = {("linux", "gfx942"): 2, ("linux", "gfx1100"): 4, ("windows", "gfx942"): 6}
    for (platform, target), culprit in culprits.items():
        for number, commit in enumerate(case.commits):
            write_artifact(
                case.store / platform / commit, f"tool_run_{target}", {"bin/tool": tool(int(number >= culprit))}
            )
    case.flags[-1] = case.store / "{platform}/{commit}"
    for (platform, target), culprit in culprits.items():
        report = case.run(f"[ $n$AMDGPU_FAMILIES = 0{target} ]", "--platform", platform, "--amdgpu-family", target)
        assert report["culprit"] == case.commits[culprit]
    assert case.run("[ $n$AMDGPU_FAMILIES = 0gfx942 ]", "--platform=windows")["culprit"] == case.commits[6]
    assert "choose with --amdgpu-families" in case.bisect("plan", *case.flags, status=1).stderr


def pack(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".zip", ".whl"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content.content)
        return
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(content.content), 0o755
            archive.addfile(info, io.BytesIO(content.content))


@pytest.mark.parametrize("place", ["folder", "s3", "web"])
@pytest.mark.parametrize("form", ["{commit}/dist.tar.gz", "lib-{short}.whl", "tree"])
def test_each_form_in_each_place(tmp_path, minio, server, place, form):
    case = Case(tmp_path, 4)
    for number, commit in enumerate(case.commits):
        files = {"bin/tool": tool(number), "share/é +%.txt": Program(b"text")}
        if form == "tree" and number != 1:
            write_tree(case.store / commit, files)
        elif number != 1:
            folder = "lib-1.0/" if "dist" in form else ""
            pack(
                case.store / form.format(commit=commit, short=commit[:7]),
                {folder + name: data for name, data in files.items()},
            )
    root = str(case.store)
    if place == "s3":
        root = f"s3://{minio.upload(minio.bucket(), case.store)}"
    elif place == "web":
        root = server.publish_tree(case.store)
    case.flags[-1] = f"{root}/{form if 'whl' in form else '{commit}'}"
    report = case.run('[ $n -lt 2 ] && [ -f "$ROCM_PATH/share/é +%.txt" ]', status=3)
    assert (case.numbers(report["candidates"]), case.gaps(report)) == ([1, 2], {1: "no-build"})


@pytest.mark.parametrize("name", ["{}.tar.gz", "{}-{}.tar.gz"])
def test_any_archive_that_is_missing_makes_a_gap(tmp_path, name):
    case = Case(tmp_path, 4)
    for number, commit in enumerate(case.commits):
        pack(case.store / commit / name.format("tools", commit), {"bin/tool": tool(number)})
        if number != 2:
            pack(case.store / commit / name.format("runtime", commit), {"lib/data": tool(0)})
    report = case.run("[ $n -lt 4 ] && [ -f $ROCM_PATH/lib/data ]")
    assert (report["culprit"], case.gaps(report)) == (case.commits[4], {2: "no-build"})


@pytest.mark.parametrize(("name", "words"), [("build.log", "there is nothing"), ("status.json", "lacks bin/")])
def test_what_a_failed_build_leaves_is_no_tree(tmp_path, name, words):
    case = Case(tmp_path, 4).trees(without=[2])
    write_tree(case.store / case.commits[2], {name: b"error"})
    report = case.run("[ $n -lt 4 ]")
    assert (report["culprit"], case.gaps(report)) == (case.commits[4], {2: "no-build"})
    assert words in report["gaps"][0]["reason"]


def test_a_remote_tree_may_have_an_archive_in_it(tmp_path, server):
    case = Case(tmp_path, 4).trees()
    for commit in case.commits:
        pack(case.store / commit / "docs.tar.gz", {"readme": tool(0)})
    case.flags[-1] = server.publish_tree(case.store) + "/{commit}"
    assert case.run("[ $n -lt 3 ]")["culprit"] == case.commits[3]


def test_archives_need_only_an_index_page(tmp_path, server):
    case = Case(tmp_path, 2)
    for number, commit in enumerate(case.commits):
        pack(case.store / commit / "tools.tar.gz", {"bin/tool": tool(number)})
        server.files[f"/{commit}/"] = lambda _: Reply(403)
    assert case.serve(server).run("[ $n -lt 2 ]")["culprit"] == case.commits[2]


def test_a_forbidden_build_is_not_a_missing_one(case, server):
    case.serve(server)
    server.files[f"/{case.commits[5]}/index.html"] = lambda _: Reply(403)
    report = case.run("[ $n -lt 5 ]", status=3)
    assert case.gaps(report) == {5: "could-not-fetch"}
    assert "answered 403" in report["gaps"][0]["reason"]


@pytest.mark.parametrize("by_version", [False, True])
def test_the_command_to_reproduce_lays_out_the_same_tree(tmp_path, by_version):
    case = Case(tmp_path, 4).trees()
    for commit in case.commits[:2]:
        write_tree(case.store / commit, {"lib/x": b""})
    write_tree(tmp_path / "full", {"lib/x": b""})
    if by_version:
        case.flags[:6] = ["--versions", ",".join(case.commits)]
    report = case.run("test -f $ROCM_PATH/lib/x", "--base=full")
    assert report["culprit"] == case.commits[2]
    again = case.bisect(*shlex.split(report["reproduce"])[2:], status=1)
    assert again.stdout.startswith(f"{case.commits[2]}: failed")


@pytest.fixture
def partial(tmp_path):
    """Each commit builds the artifact `tool`. One of its files exists only at commit 0."""
    case = Case(tmp_path, 8)
    for number, commit in enumerate(case.commits):
        files = {"bin/tool": tool(number)} | ({"lib/old.so": b""} if number == 0 else {})
        write_artifact(case.store / commit, "tool_run_generic", files)
    base = tmp_path / "base"
    write_artifact(base, "tool_run_generic", {"bin/tool": tool(0)})
    write_artifact(base, "tool_lib_generic", {"lib/old.so": b""})
    write_artifact(base, "app_run_generic", {"bin/app": Symlink("../lib/app"), "lib/app": tool(0)})
    for stem in ("middle_lib", "middle_test", "app_test", "app_dbg", "other_lib"):
        write_artifact(base, f"{stem}_generic", {f"share/{stem}": b""})
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text(TOPOLOGY)
    return case


@pytest.mark.parametrize("form", ["archives", "folders", "tree"])
def test_over_a_base_no_stale_file_survives(partial, form):
    base = partial.folder / "base"
    if form != "archives":
        flags = ["--flatten"] if form == "tree" else []
        anyccl_json("artifact", "unpack", *base.glob("*.zst"), *flags, "-o", base := partial.folder / form)
    before = read_tree(base)
    script = (
        "app && { [ $n = 0 ] || [ ! -e $ROCM_PATH/lib/old.so ]; } || exit 255; echo >> $ROCM_PATH/lib/app; [ $n -lt 3 ]"
    )
    assert partial.run(script, "--base", base)["culprit"] == partial.commits[3]
    assert read_tree(base) == before


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--component=app"], "app_test middle_lib"),
        (["--component=app", "--include=dbg", "--exclude=middle"], "app_dbg app_test"),
        (["--include=^tool", "--include=other"], "other_lib"),
    ],
)
def test_only_what_is_needed_is_fetched(partial, flags, expected):
    partial.run("ls $ROCM_PATH/share > seen; [ $n -lt 3 ]", "--base=base", *flags)
    assert (partial.folder / "seen").read_text().split() == expected.split()


def test_a_fault_that_is_compiled_in_needs_a_rebuild(partial):
    flags = ["--base=base", "--component=app"]
    report = partial.run("[ $(app) -lt 3 ]", *flags, status=3)
    assert report["verdict"] == "no-change"
    assert "do not reproduce" in report["notes"][1]
    assert "--rebuild" in report["notes"][1]

    rebuild = '[ "$ANYCCL_BISECT_DOWNSTREAM" = "middle app" ] && cat "$(command -v tool)" > "$ROCM_PATH/lib/app"'
    assert partial.run("[ $(app) -lt 3 ]", *flags, "--rebuild", rebuild)["culprit"] == partial.commits[3]
    assert partial.run("[ $(app) = 0 ]", *flags, status=3)["verdict"] == "no-change"
    # Nothing that tool needs lies downstream of it.
    assert partial.run("[ $n -lt 3 ]", "--component=tool", "--rebuild=false")["culprit"] == partial.commits[3]


def test_a_missing_component_is_told_before_any_download(partial, server):
    partial.serve(server)
    result = partial.bisect("plan", *partial.flags, "--component=app", status=1)
    assert "app is missing" in result.stdout
    assert "--base" in partial.bisect("run", *partial.flags, "--component=app", "--", "true", status=1).stderr
    plan = json.loads(partial.bisect("plan", *partial.flags, "--component=app", "--base=base", "--json").stdout)
    assert plan["components"] == [{"name": "app", "artifact": "app", "from": "base"}]
    archive = partial.store / partial.commits[3] / "tool_run_generic.tar.zst"
    assert (plan["commits"][3]["bytes"], plan["runs"]) == (archive.stat().st_size, 5 + CONFIRMING)
    assert not downloads(server)
