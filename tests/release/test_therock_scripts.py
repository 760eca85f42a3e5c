"""The command lines of TheRock's workflows and CMake, with anyccl in place of Python."""

import json
import os
import shlex

import pytest

import formats
from archives import FOLDER, MANIFEST, Program, Symlink, open_archive, read_tree, sha256, write_build, write_tree
from toolchain import BUILD, ROOT, anyccl, anyccl_json, run

# A default build for Linux makes no archive of these. They switch features on, or are packed inside other artifacts.
NEVER_PACKED = {"sysdeps-libmnl", "sysdeps-libnl", "fmt", "spdlog", "sparse", "solver", "openmpi", "core-hipinfo"}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THEROCK_LOCAL_STAGING_DIR", str(tmp_path / "store"))
    (tmp_path / "build_tools").mkdir()
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text((ROOT / "examples/staged/BUILD_TOPOLOGY.toml").read_text())


def script(line, **options):
    return anyccl(*shlex.split(f"build_tools/{line}"), **options)


def write_artifacts(build, *stems):
    for stem in stems:
        prefix = f"{stem.partition('_')[0]}/stage"
        write_tree(build / "artifacts" / stem, {MANIFEST: f"{prefix}\n".encode(), f"{prefix}/{stem}": stem.encode()})


def push(build, stage, *stems):
    write_artifacts(build, *stems)
    return script(f"artifact_manager.py push --run-id 1 --stage={stage} --build-dir={build}")


@pytest.fixture
def first_run(tmp_path):
    push(tmp_path / "base", "base", "base_lib_generic", "base_test_generic")
    push(tmp_path / "a", "math-libs", "scale_lib_generic", "scale_lib_gfx942:xnack+", "scale_dev_gfx94X-dcgpu")
    push(tmp_path / "b", "math-libs", "scale_lib_generic", "scale_lib_gfx1151")
    return tmp_path / "store/1-linux"


GENERIC = ["base_lib_generic", "base_test_generic", "scale_lib_generic"]


@pytest.mark.parametrize("manager", ["build_tools/artifact_manager.py", "artifact"])
def test_all_stages_of_the_real_topology(therock, tmp_path, manager):
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text((therock / "BUILD_TOPOLOGY.toml").read_text())
    stages = anyccl_json("artifact", "list-stages")["stages"]
    assert len(stages) == 11
    for stage in stages:
        build, name = tmp_path / stage["name"], f"--stage={stage['name']}"
        fetch = [manager, "fetch", "--run-id=1", name, "--amdgpu-families=", f"--output-dir={build}", "--bootstrap"]
        assert "warning" not in anyccl(*fetch).stderr
        assert {path.parent.name for path in build.glob("*/stage.prebuilt")} == set(stage["inbound"]) - NEVER_PACKED
        write_artifacts(build, *(f"{artifact}_lib_generic" for artifact in set(stage["produced"]) - NEVER_PACKED))
        anyccl(manager, "push", "--run-id", "1", name, f"--build-dir={build}")

    fetch = [manager, "fetch", "--run-id=1", "--stage=math-libs", "--output-dir=again", "--bootstrap"]
    for record in (tmp_path / "store/1-linux").glob("*.json"):
        record.unlink()
    assert "no record says whether the build made one" in anyccl(*fetch).stderr
    for archive in (tmp_path / "store/1-linux").iterdir():
        archive.unlink()
    assert "the needed artifact core-hip is missing" in anyccl(*fetch, status=1).stderr


@pytest.mark.parametrize("manager", ["build_tools/artifact_manager.py", "artifact"])
def test_what_a_stage_has_recorded_must_be_there(first_run, manager):
    (first_run / "base_test_generic.tar.zst").unlink()
    (first_run / "scale_lib_gfx1151.tar.zst").unlink()
    fetch = [manager, "fetch", "--run-id=1", "--output-dir=out"]
    for stage in ("comm-libs", "all"):
        refusal = anyccl(*fetch, f"--stage={stage}", status=1).stderr
        assert "base_test_generic is missing from what the stage base pushed" in refusal
        anyccl(*fetch, f"--stage={stage}", "--exclude-components=test")
    refusal = anyccl(*fetch, "--exclude-components=test", "--amdgpu-families=gfx1151", status=1).stderr
    assert "scale_lib_gfx1151 is missing from what the stage math-libs pushed" in refusal


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2}', "needs a newer anyccl"),
        ('{"version": 1, "archives": ["../x"], "absent": []}', "it is damaged"),
        ("[" * 100_000, "it is damaged"),
    ],
    ids=["newer", "bad name", "no JSON"],
)
def test_a_record_that_cannot_be_used(first_run, text, message):
    (record,) = first_run.glob("stage-base-*.json")
    record.write_text(text)
    refusal = anyccl("artifact", "find", "--run-id=1", status=1).stderr
    assert record.name in refusal
    assert message in refusal


def test_push_overwrites_and_takes_only_the_stages_artifacts(first_run, tmp_path):
    write_tree(tmp_path / "base/artifacts", {"base_lib_generic/base/stage/more": b"", "base_lib_generic.fprint": b""})
    write_build(tmp_path / "base/artifacts", "base_doc_generic")
    push(tmp_path / "base", "base", "ring_lib_generic")
    assert "base/stage/more" in open_archive(first_run / "base_lib_generic.tar.zst").getnames()
    (record,) = first_run.glob("stage-base-*.json")
    archives = ["base_doc_generic", "base_lib_generic", "base_test_generic"]
    assert json.loads(record.read_text()) == {"version": 1, "stage": "base", "archives": archives, "absent": []}
    assert not list(first_run.glob("ring*"))
    assert os.listdir(tmp_path / "base") == ["artifacts"]


def test_a_push_of_some_archives_keeps_the_others_on_record(first_run, tmp_path):
    push(tmp_path / "again", "base", "base_lib_generic")
    (record,) = first_run.glob("stage-base-*.json")
    assert json.loads(record.read_text())["archives"] == ["base_lib_generic", "base_test_generic"]


def test_a_lock_that_is_a_link_is_refused(first_run, tmp_path):
    (tmp_path / "private").touch(0o600)
    (first_run / "base_lib_generic.lock").symlink_to(tmp_path / "private")
    refusal = script("artifact_manager.py push --run-id 1 --stage=base --build-dir=base", status=1).stderr
    assert "base_lib_generic.lock" in refusal
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_where_fetch_puts_things(first_run, tmp_path):
    fetch = "artifact_manager.py fetch --run-id=1 --run-github-repo= --stage=all --amdgpu-families=gfx94X-dcgpu"
    of_family = sorted([*GENERIC, "scale_dev_gfx94X-dcgpu"])
    script(f"{fetch} --expand-family-to-targets --output-dir=packages")
    assert sorted(os.listdir("packages/artifacts")) == sorted([*of_family, "scale_lib_gfx942:xnack+"])
    script(f"{fetch} --platform=linux --output-dir=structure --no-extract")
    saved = read_tree(tmp_path / "structure/.download_cache")
    assert saved == {name: data for name, data in read_tree(first_run).items() if name.split(".")[0] in of_family}
    script(f"{fetch} --output-dir=tarball --flatten --download-cache-dir=downloads --exclude-artifacts=base")
    assert sorted(os.listdir("tarball")) == ["scale_dev_gfx94X-dcgpu", "scale_lib_generic"]
    assert len(os.listdir("downloads")) == 4


def test_the_checkouts_own_families_are_expanded(first_run, tmp_path):
    targets = (
        b'# therock_add_amdgpu_target(gfx942 "" FAMILY new)\ntherock_add_amdgpu_target(gfx1151 "A (B)" FAMILY\n new)'
    )
    write_tree(tmp_path, {"cmake/therock_amdgpu_targets.cmake": targets})
    script("artifact_manager.py fetch --run-id=1 --amdgpu-families=new --expand-family-to-targets --flatten -o out")
    assert sorted(os.listdir("out")) == [*GENERIC, "scale_lib_gfx1151"]


@pytest.mark.parametrize("manager", ["build_tools/artifact_manager.py", "artifact"])
def test_copy(first_run, tmp_path, monkeypatch, manager):
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    copy = [manager, "copy", "--source-run-id=1", "--source-repository=", "--stage=base,math-libs"]
    copy += ["--amdgpu-families=gfx1151", "--expand-family-to-targets"]
    assert anyccl(*copy, "--dry-run").stdout.count("would be copied") == 4
    assert not (tmp_path / "store/2-linux").exists()
    anyccl(*copy)
    copied = {name: data for name, data in read_tree(tmp_path / "store/2-linux").items() if ".tar" in name}
    assert copied == {name: data for name, data in read_tree(first_run).items() if ".tar" in name and "94" not in name}
    anyccl(manager, "fetch", "--amdgpu-families=gfx1151", "-o", "out")
    (tmp_path / "store/2-linux/base_test_generic.tar.zst").unlink()
    assert "base_test_generic is missing" in anyccl(manager, "fetch", "-o", "out", status=1).stderr
    assert "is missing" in anyccl(*copy, "--source-run-id=7", status=1).stderr


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "therock-ci-artifacts/{}-linux"),
        ({"GITHUB_REPOSITORY": "ROCm/rccl"}, "therock-ci-artifacts-external/ROCm-rccl/{}-linux"),
        ({"GITHUB_EVENT_NAME": "pull_request"}, "therock-ci-artifacts-external/ROCm-TheRock/{}-linux"),
        ({"RELEASE_TYPE": "nightly-bkc"}, "therock-nightly-artifacts/{}-linux"),
    ],
)
def test_the_bucket_of_the_workflow_that_is_running(minio, tmp_path, monkeypatch, variables, place):
    monkeypatch.delenv("THEROCK_LOCAL_STAGING_DIR")
    write_tree(tmp_path, {"event.json": b'{"pull_request": {"head": {"repo": {"fork": true}}}}'})
    for name, value in {"GITHUB_EVENT_PATH": "event.json", **variables}.items():
        monkeypatch.setenv(name, value)
    minio.bucket(name=place.partition("/")[0])
    run_id = f"{len(place)}0"  # The cases share their buckets.
    write_artifacts(tmp_path / "build", "base_lib_generic")
    script(f"artifact_manager.py push --run-id {run_id} --stage=base --build-dir=build")
    script(f"artifact_manager.py copy --source-run-id={run_id} --run-id={run_id}1 --stage=base")
    minio.curl(f"{place.format(run_id + '1')}/base_lib_generic.tar.zst", "--head")
    script(f"artifact_manager.py fetch --run-id={run_id}1 --stage=comm-libs --output-dir=next --bootstrap")
    assert read_tree(tmp_path / "next") == {
        "base/stage.prebuilt": b"",
        "base/stage/base_lib_generic": b"base_lib_generic",
    }


def test_info_and_the_list_of_stages():
    lines = script("artifact_manager.py info --stage math-libs --amdgpu-families 'a;b'").stdout.splitlines()
    assert lines[:2] + lines[4:] == [
        *["Stage: math-libs", "Type: per-arch", ""],
        *["Inbound artifacts (1):", "  - base (target-neutral)", ""],
        *["Produced artifacts (1):", "  - scale (target-specific)", ""],
        "Target families: generic, a, b",
    ]
    listed = script("artifact_manager.py list-stages").stdout
    assert listed.endswith("    Groups: comm-libs\n    Inbound: 1 artifacts\n    Produces: 1 artifacts\n")


def test_the_ways_to_name_a_script(tmp_path):
    flags = ["--stage=comm-libs", "--amdgpu-families=", "--dist-amdgpu-families=gfx942;gfx1151", "--manylinux"]
    expected = anyccl("stage", "args", *flags).stdout
    (tmp_path / "build_tools/configure_stage.py").symlink_to(BUILD / "bin/anyccl")
    assert anyccl("configure_stage", *flags).stdout == expected
    # With its path, the script finds its checkout's topology from any folder.
    assert run(tmp_path / "build_tools/configure_stage.py", *flags, cwd="/").stdout == expected
    assert anyccl(tmp_path / "build_tools/configure_stage.py", *flags, cwd="/").stdout == expected


def test_from_stage_folders_to_the_distribution(tmp_path):
    files = {"lib/a.so.1": Program(b"code"), "lib/a.so": Symlink("a.so.1"), "bin/tool": b"a", "include/none": FOLDER}
    write_tree(tmp_path / "build/a/stage", files)
    write_tree(tmp_path / "build", {"b/stage/bin/tool": b"b", "a/dist/stale": b""})
    script("fileset_tool.py copy --verbose build/a/dist build/a/stage build/b/stage")
    assert read_tree(tmp_path / "build/a/dist") == files | {"bin/tool": b"b"}
    assert (tmp_path / "build/a/dist/lib/a.so.1").samefile("build/a/stage/lib/a.so.1")
    assert script("fileset_tool.py list build/a/stage --include 'lib/*' --exclude '**/*.1'").stdout == "lib/a.so\n"

    descriptor = b"[components.lib.'a/stage']\n[components.run.'a/stage']\n[components.run.absent]\noptional = true"
    write_tree(tmp_path, {"a.toml": descriptor})
    lib, tools, doc = (f"build/artifacts/a_{component}_generic" for component in ("lib", "run", "doc"))
    collect = f"fileset_tool.py artifact --root-dir build --descriptor a.toml --artifact-name a lib {lib} run {tools}"
    script(f"{collect} doc {doc}")
    os.unlink(f"{tools}/{MANIFEST}")  # Ninja does this when it cleans.
    script(collect)
    assert (tmp_path / tools / MANIFEST).read_text() == "a/stage\nabsent\n"
    script(f"fileset_tool.py artifact-flatten -o build/dist/rocm {lib} {tools} {doc}")
    assert read_tree(tmp_path / "build/dist/rocm") == files

    script(f"fileset_tool.py artifact-archive -o a.tar.xz --compression-level 1 --hash-file a.sum {lib}")
    assert (tmp_path / "a.sum").read_text() == sha256(tmp_path / "a.tar.xz") + "\n"
    script("fileset_tool.py artifact-flatten -o flat a.tar.xz")
    assert sorted(read_tree(tmp_path / "flat")) == ["lib/a.so", "lib/a.so.1"]

    before = read_tree(tmp_path / tools)
    script(f"fileset_tool.py artifact-flatten -o {tools} a.tar.xz {tools}", status=1)
    assert read_tree(tmp_path / tools) == before


SPLIT = "split_artifacts.py --artifact-dir unsplit --output-dir artifacts/ --artifact-prefix x_lib"
SPLIT += " --clang-offload-bundler absent --split-databases rocblas hipblaslt --gpu-targets gfx942 gfx950"


def test_a_split(tools, tmp_path):
    library = tools.link(
        [formats.assembly_for([formats.bundle({"gfx942": b"code"})], tmp_path)], "-shared"
    ).read_bytes()
    database = "b/lib/rocblas/library"
    files = {"a/a.so": library, "b/b.so": library, "c/empty": FOLDER, f"{database}/link_gfx942.co": Symlink("x")}
    write_tree(tmp_path / "unsplit", files | {MANIFEST: b"b\nabsent\na\nc\n", f"{database}/x_gfx1100.co": b""})
    script(SPLIT)
    os.unlink(f"artifacts/x_lib_generic/{MANIFEST}")  # Ninja does this when it cleans.
    cleaned = read_tree(tmp_path / "artifacts")
    script(SPLIT.replace("gfx942 gfx950", "gfx90a"), status=1)
    assert read_tree(tmp_path / "artifacts") == cleaned
    script(SPLIT)
    generic, gfx942 = (read_tree(path) for path in sorted((tmp_path / "artifacts").iterdir()))
    assert (generic.pop(MANIFEST), sorted(generic)) == (
        b"b\na\nc\n",
        ["a/a.so", "b/b.so", f"{database}/link_gfx942.co"],
    )
    assert (gfx942.pop(MANIFEST), list(gfx942)) == (b"a\nb\n", ["a/.kpack/x_lib_gfx942.kpack"])
    script("fileset_tool.py artifact-flatten-split -o dist --artifacts-dir artifacts x_lib x_dev")
    assert sorted(os.listdir("dist")) == [".kpack", "a.so", "b.so", "lib"]


def test_a_split_of_databases_that_are_all_for_other_gpus(tmp_path):
    write_tree(tmp_path / "unsplit", {MANIFEST: b"p\n", "p/lib/rocblas/library/x_gfx1100.co": b"", "p/file": b""})
    script(SPLIT)
    assert read_tree(tmp_path / "artifacts") == {f"x_lib_generic/{MANIFEST}": b"p\n", "x_lib_generic/p/file": b""}
