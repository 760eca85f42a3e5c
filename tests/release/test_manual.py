"""Runs the manual's shell commands as they stand there, each page in a scene that has what they name."""

import os
import re
import shutil
import sys
import zipfile

import pytest

from archives import Program, write_build, write_tree
from bisecting import tool
from histories import Repository
from toolchain import BUILD, FULL, NVIDIA, ROOT, anyccl, kernel_source, run

FAKES = BUILD / "lib/fakes"
# How these lines begin, and what runs them.
ELSEWHERE = {
    "./dev ": ".ci/run; with --gpu, a machine that has one",
    "pip install .": "tests/check-pip",
    "cmake --install": "tests/check-package",
    "anyccl bisect run --repo ROCm/rocm-systems": "test_bisect_github.py",
    "cmake -S src/runtime/backends/mpi/module": "./dev test --full versions",
    "export ANYCCL_MPI_MODULE": "./dev test --full versions",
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
    """Each prepares the folder, and returns a part of what the page's commands must print."""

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

    def direct(self):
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

    def fatbin(self):
        tools = self.fixture("tools")
        (self.folder / "libnccl.so.2").symlink_to(NVIDIA / "nccl/lib/libnccl.so.2")
        for name in ("gfx942", "gfx1100"):
            library = tools.link([tools.hip(kernel_source("kernel"), [name])], "-shared").read_bytes()
            write_tree(self.folder, {f"{name}/librccl.so": library})
        write_tree(self.folder / "artifacts/rccl_lib_gfx94X-dcgpu", {"artifact_manifest.txt": b"p", "p/a.so": library})
        return "small/libnccl.so.2"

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
        self.repository.git("bisect", "start", "--no-checkout", "HEAD", "v2.27")
        self.wheels()
        return "The fix is 2.27.3"

    def wheels(self):
        """With --full they are NCCL's own."""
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


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if script_of(page)])
def test_the_commands_of_a_page(page, request):
    scenes = Scenes(request)
    expected = getattr(scenes, page)()
    assert expected in run("bash", "-exc", script_of(page), cwd=scenes.folder).stdout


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
