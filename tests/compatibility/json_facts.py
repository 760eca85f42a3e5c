"""The facts about each command's JSON: the path and the type of every value.

Each scenario runs some commands on inputs that fill their lists and their optional keys. A new key gets into the
record when a scenario makes the command print it.
"""

import json
import os
import shutil
import threading
import time

import anyccl as package
import formats
from archives import MANIFEST, Program, write_build, write_tree
from bisecting import Case, tool, write_artifact
from records import NULL, Fact
from snapshots import ROOT as SNAPSHOTS
from snapshots import SOURCE, Project
from toolchain import BUILD, ROOT, Toolchain, anyccl, anyccl_json, kernel_source, run

FAKES = BUILD / "lib/fakes"
TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


class Scene:
    """Runs commands in one folder, and collects the facts about what they print."""

    def __init__(self, folder, github):
        self.folder, self.github, self.facts = folder, github, set()

    def __call__(self, command, *arguments, status=0, cwd=None, **variables):
        options = {"status": status, "cwd": cwd or self.folder, "env": os.environ | variables}
        printed = json.loads(anyccl(*command.split(), "--json", *arguments, **options).stdout)
        self._collect(command, "", printed)
        return printed

    def _collect(self, command, path, value):
        self.facts.add(Fact(command, path or ".", TYPES.get(type(value), NULL)))
        if isinstance(value, dict):
            for key, member in value.items():
                self._collect(command, f"{path}.{key}", member)
        elif isinstance(value, list):
            for item in value:
                self._collect(command, f"{path}[]", item)


def fake_gpus(nccl=FAKES / "nccl-22809"):
    return {
        "LD_LIBRARY_PATH": f"{FAKES}/cuda:{FAKES}/hip:{FAKES}/nccl-23203:{FAKES}/rccl-22803",
        "ANYCCL_NCCL_LIBRARY": str(nccl),
        "ANYCCL_RCCL_LIBRARY": str(FAKES / "rccl-22005"),
        "FAKE_GPU_COUNT": "2",
        "FAKE_GPU_PROCESSORS": "1",
        "ANYCCL_DIRECT_TUNING": "box=65536,staging=65536",
    }


def bench(scene):
    tiny = ["-b", 64, "-e", 64, "-n", 1, "-w", 0]
    scene("bench", "all", *tiny)
    scene("bench", "all_reduce", *tiny, "-d", "all", "--library", FAKES / "nccl-21803", **fake_gpus())
    library = FAKES / "host-22703"
    versus = ["--memory=host", "--library", library, "--versus", library, "--rounds=8", "--max-slowdown=1000000"]
    scene("bench", "all_reduce", *tiny, *versus)


def doctor(scene):
    # An empty PATH hides the machine's Pythons, and with them their NCCL and Triton.
    alone = {"PATH": "/none", "VIRTUAL_ENV": "", "CONDA_PREFIX": "", "PYTHONPATH": ""}
    scene("doctor", **fake_gpus() | alone, RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1", ANYCCL_JOB_ID="doctor")
    # The build has no kernels for the fake AMD GPU's default architecture. With this setting it is a gfx942.
    scene("doctor", "--full", "--quick", "--deadline-factor=20", **fake_gpus() | alone, FAKE_GPU_CAPABILITY="94")
    (scene.folder / "unit").write_bytes(formats.container("sm_80"))
    lacking = scene.folder / "libnccl.so.2"
    run("objcopy", f"--add-section=.nv_fatbin={scene.folder}/unit", FAKES / "nccl-21803/libnccl.so.2", lacking)
    scene("doctor", **fake_gpus(lacking) | alone, FAKE_NCCL_CORRUPT="1", status=1)
    faults = {"FAKE_GPU_INIT_ERROR": "100", "ANYCCL_MPI_MODULE": "/none", "ANYCCL_BITCODE_DIR": "/none"}
    faults |= {"ANYCCL_RCCL_LIBRARY": "/none", "RANK": "x", "WORLD_SIZE": "2"}
    scene("doctor", "--no-self-test", **fake_gpus("/none") | alone | faults, status=None)


def status(scene):
    scene("status", "--merge", ROOT / "tests/stored/dump-1")
    first, second = package.init_all(2)
    waiting = threading.Thread(target=first.barrier)
    waiting.start()
    # The facts must not depend on timing, so they are collected only once the first rank is seen to wait.
    while not anyccl_json("status", "--pid", os.getpid())["communicators"][0]["ranks"][0]["waiting_for"]:
        time.sleep(0.05)
    scene("status", "--pid", os.getpid())
    second.barrier()
    waiting.join()
    first.close()
    second.close()


def tune(scene):
    scene("tune", "--max-bytes", "1K", **fake_gpus())
    scene("tune", "--max-bytes", "1K", "--device", "cpu", ANYCCL_CACHE_DIR="cache")


TOPOLOGY = """
[source_sets.sources]
submodules = ["one"]
external_git_sources = [{ name = "two", origin = "o", commit = "c", path = "optional-sources/two" }]
[build_stages.tools]
artifact_groups = ["tools"]
[artifact_groups.tools]
source_sets = ["sources"]
artifact_group_deps = ["base"]
[artifacts.tool]
artifact_group = "tools"
artifact_deps = ["base"]
python_requires = ["numpy"]
unknown_key = 1
"""


def stages(scene):
    shutil.copytree(ROOT / "examples/staged", scene.folder, dirs_exist_ok=True)
    scene("stage build", "--stage=base", "--store=store")
    with (scene.folder / "BUILD_TOPOLOGY.toml").open("a") as topology:
        topology.write(TOPOLOGY)
    with (scene.folder / "tests.toml").open("a") as tests:
        tests.write("[jobs.sanity]\n")
    scene("stage args", "--stage=tools")
    scene("stage args", "--projects=base", "--skip-stages")
    for name in ("check", "list", "graph", "families", "cmake"):
        scene(f"stage {name}")
    scene("stage matrix", "--amdgpu-families=gfx1151")
    scene("stage tests", "--amdgpu-families=gfx94X-dcgpu")


def artifacts(scene):
    descriptor = b'[components.lib."p/stage"]\n'
    write_tree(scene.folder, {"artifact.toml": descriptor, "p/stage/lib/liba.so": b"code"})
    scene("artifact collect", "--descriptor=artifact.toml", "--name=a", "-o", "collected")
    scene("artifact pack", "collected/a_lib_generic", "-o", "packed")
    scene("artifact unpack", "packed/a_lib_generic.tar.zst", "-o", "unpacked")
    scene("artifact push", "packed", "--store=store")
    scene("artifact fetch", "--store=store", "-o", "fetched")
    (scene.folder / "BUILD_TOPOLOGY.toml").write_text((ROOT / "examples/staged/BUILD_TOPOLOGY.toml").read_text())
    scene("artifact info", "--stage=comm-libs")
    scene("artifact list-stages")
    write_build(scene.folder / "copies/1-linux", "base_lib_generic")
    scene("artifact copy", "--store=copies", "--source-run-id=1", "--run-id=2", "--stage=base")
    (commit,) = scene.github.add_commits(["ab" * 20])
    write_build(scene.folder / f"runs/{scene.github.add_run('team/stack', commit)}", "a_lib_generic")
    scene.github.add_run("team/stack", commit, delay=120)
    by_commit = ["--repo=team/stack", "--commit", commit, "--store=runs/{run}"]
    scene("artifact find", *by_commit)
    scene("artifact fetch", *by_commit, "-o", "of-the-commit")


def fat_binaries(scene):
    tools = Toolchain(scene.folder)
    for constant in (1, 2):
        source = kernel_source("k") + f'extern "C" int tuning() {{ return {constant}; }}'
        library = tools.link([tools.hip(source, ["gfx942", "gfx90a"])], "-shared").read_bytes()
        write_tree(scene.folder / f"x_lib_gfx{constant}", {MANIFEST: b"p", "p/libx.so": Program(library)})
    scene("fatbin list", "x_lib_gfx1/p/libx.so", "--require=gfx942", "--require=gfx1100", status=1)
    scene("fatbin prune", "x_lib_gfx1/p/libx.so", "--keep=gfx942", "-o", "pruned.so")
    scene("fatbin split", "x_lib_gfx1", "-o", "split")
    scene("fatbin list", "split/x_lib_generic/p/libx.so")
    mixed = {"a.so": library, "cut.so": library[:-99], "data": b"x" + formats.container("sm_90")}
    write_tree(scene.folder / "mixed", mixed)
    scene("fatbin list", "mixed", "--require=gfx942", "--require=gfx1100", status=1)
    scene("fatbin prune", "mixed", "--keep=gfx942", "-o", "pruned")
    scene("fatbin compare", "x_lib_gfx1", "x_lib_gfx2", status=1)


def snapshots(scene):
    project = Project(scene.folder / "repo")

    def snapshot(name, *arguments, **options):
        scene(f"snapshot {name}", "--snapshots-root", SNAPSHOTS, *arguments, cwd=project.folder, **options)

    def patch(name, text="patched\n"):
        (project.stable / name).write_text(text)

    files = {"a": "1\n", "b": "1\n", "c": "1\n", "gone": "", "BUCK": f'deps = ["//{SOURCE}:a", "//other:b"]\n'}
    project.change(files | {"x.h": f'#include "{SOURCE}/a"\n'})
    project.configure()
    snapshot("create", "--stage=stable")
    for name in "abc":
        patch(name)
    project.change({"a": "patched\n", "c": "2\n", "gone": None, "new": ""})
    snapshot("create", "--stage=stable", "--rotate", "--reapply-patches", "--discard-patches")
    patch("new")
    snapshot("diff", status=1)
    snapshot("status")
    snapshot("accept", "--standing")
    snapshot("verify")
    snapshot("aliases", "--format=bazel")
    snapshot("rollback", "--discard-patches")
    patch("gone")
    snapshot("rotate", "--discard-patches")
    # Without its hashes, a stage looks as if another tool had written it.
    for hashes in project.root.glob("*/hashes.txt"):
        hashes.unlink()
    snapshot("adopt")
    for path in [project.root / "snapshot.toml", *project.root.glob("*/hashes.txt"), project.stable / "b"]:
        path.unlink()
    snapshot("adopt")
    (project.root / "stable/metadata.txt").write_text("commit: another\n")
    snapshot("verify", status=1)


def bisections(scene):
    case = Case(scene.folder, 6)
    for number, commit in enumerate(case.commits):
        number_of_run = scene.github.add_run("team/stack", *scene.github.add_commits([commit]))
        if number != 2:
            write_artifact(case.store / str(number_of_run), "tool_run_generic", {"bin/tool": tool(number)})
    write_build(scene.folder / "base", "tool_run_generic", "app_run_generic")
    topology = '[build_stages.all]\nartifact_groups = ["all"]\n[artifact_groups.all]\n'
    topology += (
        '[artifacts.tool]\nartifact_group = "all"\n[artifacts.app]\nartifact_group = "all"\nartifact_deps = ["tool"]\n'
    )
    (scene.folder / "BUILD_TOPOLOGY.toml").write_text(topology)
    search = [*case.flags[:-1], case.store / "{run}", "--github=team/stack"]
    scene(
        "bisect plan",
        *search,
        "--base=base",
        "--component=tool",
        "--component=app",
        "--amdgpu-families=gfx942",
        status=None,
    )
    scene("bisect plan", *search, "--bad", case.commits[2], status=None)
    for flags, script, status in [
        ([], "[ $n -lt 5 ]", 0),
        ([], "[ $n -lt 2 ]", 3),
        (["--metric=(\\d+)"], "echo $((n < 5 ? 10 : 20))", 0),
        (["--metric=(\\d+)"], "echo $((n == 3 ? 90 : n < 5 ? 10 : 20))", 0),
    ]:
        scene("bisect run", *search, *flags, *case.test(script), status=status)
        scene("bisect log", status=None)
    scene("bisect step", *search, "--commit", case.commits[1], *case.test("true"))
    # These commands print the next commit to test, or the report if they end the search. Each does both here.
    for first_bad, skipped in [(4, []), (5, []), (6, []), (6, [3, 4, 5])]:
        printed = scene("bisect start", *search, "--fresh")
        while "verdict" not in printed:
            number = case.commits.index(printed["commit"])
            verdict = "skip" if number in skipped else "bad" if number >= first_bad else "good"
            printed = scene(f"bisect {verdict}", status=None)
    scene("bisect reset")


SCENARIOS = [bench, doctor, status, tune, stages, artifacts, fat_binaries, snapshots, bisections]


def json_facts(folder, github):
    facts = set()
    for scenario in SCENARIOS:
        (folder / scenario.__name__).mkdir()
        scenario(scene := Scene(folder / scenario.__name__, github))
        facts |= scene.facts
    return facts
