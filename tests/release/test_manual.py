"""Runs the manual's shell commands and example files as they stand there, and checks its links.

Each page's commands run in a folder that has the files, stores and fake GPUs that they name. The tutorial and the
manual's programs are run by tests/python/test_manual_snippets.py.
"""

import os
import re
import shutil
import sys
import zipfile

import pytest

from archives import Program, write_build, write_tree
from bisecting import tool
from formats import container
from histories import Repository
from toolchain import BUILD, FULL, NVIDIA, ROOT, anyccl, anyccl_json, kernel_source, run

FAKES = BUILD / "lib/fakes"
# A command that begins with one of these keys is not run here. The value says what runs it instead.
ELSEWHERE = {
    "./dev ": ".ci/run; with --gpu, a machine that has one",
    "pip install .": "tests/check-pip",
    "pip install dist/": "tests/check-wheel",
    "cmake --install": "tests/check-package",
    "anyccl bisect run --repo ROCm/rocm-systems": "test_bisect_github.py",
    "cmake -S src/runtime/backends/mpi/module": "./dev test --full versions",
    "export ANYCCL_MPI_MODULE": "./dev test --full versions",
    "anyccl doctor --full": "tests/cli/full_doctor_test.cpp",
    "ANYCCL_TEST_GPU=1": "./dev test --gpu",
    "python benchmarks/triton_all_reduce.py": "a machine with a GPU",
}
PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks_of(page, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def script_of(page):
    lines = "".join(blocks_of(page)).replace("\\\n", "").splitlines()
    return "\n".join(line for line in lines if not line.startswith(tuple(ELSEWHERE)))


class Scenes:
    """A method named after a page prepares the folder for it, and returns a text that its commands must print."""

    def __init__(self, request):
        self.fixture = request.getfixturevalue
        self.folder = self.fixture("tmp_path") / "work"
        self.repository = Repository(self.folder)
        self.set = self.fixture("monkeypatch").setenv
        self.set("PATH", f"{BUILD}/bin:{os.path.dirname(sys.executable)}:{os.environ['PATH']}")

    def fake_gpus(self):
        self.set("LD_LIBRARY_PATH", str(FAKES / "cuda"))
        self.set("ANYCCL_NCCL_LIBRARY", str(FAKES / "nccl-22809"))
        self.set("FAKE_GPU_COUNT", "8")
        self.set("FAKE_GPU_PROCESSORS", "1")

    def commands(self):
        write_tree(self.folder, {"train": Program(b'#!/bin/sh\necho "$@"')})
        (self.folder / "librccl.so.1").symlink_to(FAKES / "rccl-22803/librccl.so.1")
        self.set("FAKE_GPU_COUNT", "8")
        self.set("LD_LIBRARY_PATH", str(FAKES / "hip"))
        for name in ("new", "old"):
            shutil.copytree(FAKES / "host-22703", self.folder / name)
        return "geometric mean"

    def exec(self):
        write_tree(
            self.folder, {f"bin/{name}": Program(b'#!/bin/sh\necho "$LD_PRELOAD"') for name in ("torchrun", "mpirun")}
        )
        self.set("PATH", f"{self.folder}/bin:{os.environ['PATH']}")
        return "libanyccl_preload.so"

    def recipes(self):
        """Each program fails unless the recipe has given it anyccl."""
        launcher = Program(b'#!/bin/sh\necho "$LD_PRELOAD" | grep libanyccl_preload.so')
        server = Program(b'#!/bin/sh\n[ "$ANYCCL_VLLM" = 1 ] && echo "batch-invariant: $VLLM_BATCH_INVARIANT"')
        programs = dict.fromkeys(["bin/torchrun", "bin/accelerate", "bin/python"], launcher) | {"bin/vllm": server}
        write_tree(self.folder, programs)
        self.set("PATH", f"{self.folder}/bin:{os.environ['PATH']}")
        return "batch-invariant: 1"

    def tuning(self):
        self.fake_gpus()
        self.set("ANYCCL_DIRECT_TUNING", "box=65536,staging=65536")
        return "Stored in"

    def gpus(self):
        self.fake_gpus()
        (self.folder / "scripts").symlink_to(ROOT / "scripts")
        return "Out of bounds values : 0 OK"

    def stages(self):
        shutil.copytree(ROOT / "examples/staged", self.folder / "examples/staged")
        return "installed: "

    def artifacts(self):
        minio, github, commit = self.fixture("minio"), self.fixture("github"), "ab" * 20
        github.add_commits([commit])
        github.commits["main"] = github.commits[commit]
        bucket = self.fixture("tmp_path") / "bucket"
        write_build(
            bucket / f"{github.add_run('ROCm/TheRock', commit, workflow='multi_arch_ci.yml')}-linux",
            "rccl_lib_gfx94X-dcgpu",
            "base_run_generic",
        )
        minio.upload(minio.bucket("GetObject", "ListBucket", name="therock-ci-artifacts"), bucket)
        minio.bucket(name="builds")
        files = {
            "build/comm-libs/rccl/stage/lib/librccl.so": b"",
            "artifact-rccl.toml": blocks_of("artifacts", "toml")[0].encode(),
        }
        write_tree(self.folder, files)
        return "uploaded"

    def therock(self):
        files = {
            "BUILD_TOPOLOGY.toml": (ROOT / "examples/staged/BUILD_TOPOLOGY.toml").read_bytes(),
            "artifact-base.toml": b'[components.lib."base/stage"]',
            "build/base/stage/lib/libbase.so": b"",
        }
        write_tree(self.folder, files)
        return "uploaded"

    def fatbin(self):
        tools = self.fixture("tools")
        (self.folder / "libnccl.so.2").symlink_to(NVIDIA / "nccl/lib/libnccl.so.2")
        for name in ("gfx942", "gfx1100"):
            library = tools.link([tools.hip(kernel_source("kernel"), [name])], "-shared").read_bytes()
            write_tree(self.folder, {f"{name}/librccl.so": library})
        write_tree(self.folder / "artifacts/rccl_lib_gfx94X-dcgpu", {"artifact_manifest.txt": b"p", "p/a.so": library})
        write_tree(self.folder, {"venv/lib/kernels.fatbin": container("sm_80", "sm_90")})
        (self.folder / "wheels").mkdir()
        with zipfile.ZipFile(self.folder / "wheels/kernels-1.0-py3-none-any.whl", "w") as wheel:
            wheel.write(self.folder / "gfx942/librccl.so", "kernels/librccl.so")
        return "small/kernels-1.0-py3-none-any.whl"

    def bisect(self):
        commits = self.repository.line(6)
        self.repository.check_out()
        self.repository.git("tag", "v2.27", commits[0])
        builds = self.fixture("tmp_path") / "builds"
        for number, commit in enumerate(commits):
            result = f'#!/bin/sh\necho \'{{"results": [{{"time_us": {10 if number < 3 else 20}}}]}}\''
            write_tree(builds / commit, {"bin/tool": tool(number), "bin/anyccl": Program(result.encode())})
        minio = self.fixture("minio")
        minio.upload(minio.bucket(name="builds"), builds)
        write_tree(self.folder, dict.fromkeys(["stress-test", "test.sh"], Program(b"#!/bin/sh\n[ $(tool) -lt 3 ]")))
        write_tree(self.folder, {"build-and-test.sh": Program(b"#!/bin/sh\n[ $(cat number) -lt 3 ]")})
        self.repository.git("bisect", "start", "--no-checkout", "HEAD", "v2.27")
        self.wheels()
        return "The fix is 2.27.3"

    def wheels(self):
        """Offers pip three small wheels in place of NCCL's. With --full, pip downloads the real ones."""
        if FULL:
            return
        index = self.fixture("tmp_path") / "index"
        index.mkdir()
        for version, name in {"2.26.2": "other", "2.26.5": "other", "2.27.3": "ncclCommShrink"}.items():
            run("gcc", "-shared", "-xc", "-", "-o", index / "lib", input=f"int {name};")
            with zipfile.ZipFile(index / f"nvidia_nccl_cu12-{version}-py3-none-any.whl", "w") as wheel:
                wheel.write(index / "lib", "nvidia/nccl/lib/libnccl.so.2")
                about = {"METADATA": f"Metadata-Version: 2.1\nName: nvidia-nccl-cu12\nVersion: {version}\n"}
                for file, text in (about | {"WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}).items():
                    wheel.writestr(f"nvidia_nccl_cu12-{version}.dist-info/{file}", text)
        self.set("PIP_NO_INDEX", "1")
        self.set("PIP_FIND_LINKS", str(index))

    def snapshots(self):
        self.repository.commit({"comms/rcclx/a.cc": ""})
        return "stable is as recorded"


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if script_of(page) and page != "tutorial"])
def test_the_commands_of_a_page(page, request):
    scenes = Scenes(request)
    expected = getattr(scenes, page)()
    # Two equal libraries fail a comparison of their timings now and then, unless it has no limit.
    script = script_of(page).replace(" --versus ", " --max-slowdown 1e9 --versus ")
    assert expected in run("bash", "-exc", script, cwd=scenes.folder).stdout


def test_the_example_of_a_snapshots_settings(tmp_path):
    repository = Repository(tmp_path / "repo")
    files = {"BUCK": "", "defs.bzl": "COMMON_COMPILER_FLAGS = []", "develop/CMakeLists.txt": "add_library(rcclx a.cc)"}
    repository.commit({f"fbcode/comms/rcclx/{path}": text for path, text in files.items()})
    gate = Program(b'#!/bin/sh\ngrep rcclx-stable "$ANYCCL_SNAPSHOT_DIR/develop/CMakeLists.txt" && echo "$ROCM_PATH"')
    write_tree(
        repository.folder,
        {"frozen/snapshot.toml": blocks_of("snapshots", "toml")[0].encode(), "ci/build-and-test": gate},
    )
    result = anyccl("snapshot", "create", "--stage=stable", "--snapshots-root=frozen", cwd=repository.folder)
    assert "/opt/rocm-7.0" in result.stderr


def test_the_examples_of_a_family_table_and_of_test_jobs(tmp_path):
    families, tests = blocks_of("stages", "toml")
    write_tree(tmp_path, {"families.toml": families.encode(), "tests.toml": tests.encode()})
    topology = ["--topology", ROOT / "examples/staged"]

    stages = anyccl_json("stage", "matrix", *topology, "--family-table", tmp_path / "families.toml")["stages"]
    assert "instinct" in [job["amdgpu_family"] for stage in stages for job in stage["jobs"]]

    families = "--amdgpu-families=gfx94X-dcgpu,gfx1151"
    jobs = anyccl_json("stage", "tests", *topology, "--tests", tmp_path / "tests.toml", families)["jobs"]
    assert [(job["amdgpu_family"], job["extra"]["command"]) for job in jobs] == [
        ("gfx94X-dcgpu", "bin/rccl-UnitTests")
    ] * 2


def configure_example(page, folder, *settings, before=""):
    """Configures the page's CMake example as a project in that folder, and returns the list of its targets."""
    (example,) = blocks_of(page, "cmake")
    (folder / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.22)\nproject(a CXX)\n{before}\n{example}")
    environment = {**os.environ, "PATH": f"{BUILD}/bin:{os.environ['PATH']}"}
    run("cmake", "-GNinja", "-S", folder, "-B", folder / "build", *settings, env=environment)
    return re.findall(r"^(\S+):", run("ninja", "-C", folder / "build", "-t", "targets", "all").stdout, re.MULTILINE)


def test_the_example_of_the_cmake_module_for_stages(tmp_path):
    topology = b"""
        build_stages.comm-libs.artifact_groups = ["comm-libs"]
        artifact_groups.comm-libs = {}
        artifacts.rccl.artifact_group = "comm-libs"
        """
    files = {"BUILD_TOPOLOGY.toml": topology, "artifact-rccl.toml": b'[components.lib."rccl/stage"]'}
    write_tree(tmp_path, files | {"rccl/CMakeLists.txt": b"", "rccl-tests/CMakeLists.txt": b""})
    assert "stage-comm-libs" in configure_example("stages", tmp_path, "-DTHEROCK_AMDGPU_FAMILIES=gfx94X-dcgpu")


def test_the_example_of_the_cmake_module_for_snapshots(tmp_path):
    repository = Repository(tmp_path / "repo")
    repository.commit({"comms/rcclx/src/a.cc": "", "comms/rcclx/include/a.h": ""})
    repository.check_out()
    for command in (["create", "--stage=stable"], ["rotate"]):
        anyccl("snapshot", *command, "--snapshots-root=comms/rcclx/snapshots", cwd=repository.folder)
    targets = configure_example("snapshots", repository.folder, before="add_library(folly INTERFACE)")
    assert {"rcclx-dev", "rcclx-stable", "rcclx-last-stable"} <= set(targets)


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", re.sub(r"(?s)```.*?```", "", text)):
            path = (ROOT if page == "README" else ROOT / "docs") / (target or f"{page}.md")
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page,
                anchor,
            )


def test_the_reference_names_every_function():
    functions = set(re.findall(r"ANYCCL_API[^(;#]* anyccl_(\w+)\(", (ROOT / "include/anyccl/anyccl.h").read_text()))
    assert len(functions) > 60
    assert functions - set(re.findall(r"`(\w+)`", PAGES["api"])) == set()
