import shutil

import pytest

from toolchain import BUILD, ROOT, anyccl, anyccl_json, fatbin, listing, run

FAMILIES = "gfx94X-dcgpu;gfx90a;gfx1151"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "examples/staged", tmp_path / "the project")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def build(project, store, stage, family="", *flags, status=0):
    families = [f"--amdgpu-families={family}", f"--dist-amdgpu-families={FAMILIES}"]
    return anyccl("stage", "build", "--stage", stage, "--store", store, *families, *flags, status=status, cwd=project)


def configure(project, *settings, status=0):
    module = f"-DAnycclStages_DIR={BUILD}/share/cmake/AnycclStages"
    result = run(
        "cmake", "--fresh", "-GNinja", "-S", project, "-B", project / "build", module, *settings, status=status
    )
    return " ".join((result.stdout + result.stderr).split())


def test_the_example_from_matrix_to_installation(project, minio, tmp_path):
    store = f"s3://{minio.bucket()}/1-linux"
    planned = anyccl_json("stage", "matrix", "--amdgpu-families", FAMILIES, cwd=project)
    results = {
        job["name"]: build(project, store, job["stage"], job["amdgpu_family"])
        for stage in planned["stages"]
        for job in stage["jobs"]
    }
    assert "base: prebuilt" in results["comm-libs"].stderr
    assert "another shard's is there, with the same host code" in results["math-libs (gfx1151)"].stdout

    whole = project / "build/comm-libs/artifacts"
    assert sorted(path.name for path in whole.iterdir()) == [f"ring_{part}_generic" for part in ("dev", "lib", "test")]
    for binary in ("ring_lib_generic/ring/stage/lib/libring.so", "ring_test_generic/ring-tests/stage/bin/ring-test"):
        assert listing(whole / binary) == {"gfx90a hsaco": 1, "gfx942 hsaco": 1}

    stored = [archive["name"] for archive in anyccl_json("artifact", "find", "--store", store)["archives"]]
    assert [name.removesuffix(".tar.zst") for name in stored] == [
        "base_dev_generic",
        "base_lib_generic",
        "ring_dev_generic",
        *(f"ring_{part}_{target}" for part in ("lib", "test") for target in ("generic", "gfx90a", "gfx942")),
        *(f"scale_lib_{target}" for target in ("generic", "gfx1151", "gfx90a", "gfx942")),
    ]
    installed = tmp_path / "installed"
    anyccl("artifact", "fetch", "--store", store, "--amdgpu-families=gfx94X-dcgpu", "--flatten", "-o", installed)
    assert listing(installed / "lib/libring.so") == {}
    assert {path.name: listing(path) for path in (installed / ".kpack").iterdir()} == {
        f"{group}_gfx942.kpack": {"gfx942 hsaco": 1} for group in ("ring_lib", "ring_test", "scale_lib")
    }
    assert "uploaded" not in build(project, store, "comm-libs").stdout


@pytest.mark.vendors
def test_a_collective_library_cannot_be_built_for_each_family(project, tmp_path):
    store = tmp_path / "store"
    edit(
        project / "BUILD_TOPOLOGY.toml",
        'artifact_groups = ["comm-libs"]',
        'artifact_groups = ["comm-libs"]\ntype = "per-arch"',
    )
    edit(
        project / "BUILD_TOPOLOGY.toml", "[artifact_groups.comm-libs]", '[artifact_groups.comm-libs]\ntype = "per-arch"'
    )
    edit(project / "CMakeLists.txt", " USE_DIST_AMDGPU_TARGETS", "")
    edit(project / "CMakeLists.txt", "ring/artifact.toml TARGET_NEUTRAL", "ring/artifact.toml")
    edit(project / "BUILD_TOPOLOGY.toml", 'artifact_deps = ["base"]', "")  # The groups' dependencies suffice.
    assert "the needed artifact base is missing" in build(project, store, "comm-libs", "gfx90a", status=1).stderr
    build(project, store, "base")
    # One folder serves both, to show that nothing of the first family is left in the second.
    build(project, store, "comm-libs", "gfx90a", "--build-dir=shared")
    before = sorted(store.iterdir())
    refusal = build(project, store, "comm-libs", "gfx94X-dcgpu", "--build-dir=shared", status=1).stderr.splitlines()[-1]
    assert "libring.so: function ring_channels" in refusal
    assert "Build it once" in refusal
    assert sorted(store.iterdir()) == before
    shards = [folder / "ring_lib_generic.tar.zst" for folder in (store, project / "shared/archives")]
    assert "ring_channels" in fatbin("compare", *shards, status=1).stdout


def test_a_stage_that_fails(project, tmp_path):
    store = tmp_path / "store"
    assert "give one with --amdgpu-families" in build(project, store, "math-libs", status=2).stderr
    assert (
        "admits none"
        in anyccl(
            "stage",
            "build",
            "--stage=comm-libs",
            "--store",
            store,
            "--dist-amdgpu-families=gfx1151",
            status=1,
            cwd=project,
        ).stderr
    )
    with (project / "BUILD_TOPOLOGY.toml").open("a") as topology:
        topology.write('[artifacts.forgotten]\nartifact_group = "base"\n')
    assert "the stage base did not produce forgotten" in build(project, store, "base", status=1).stderr
    (project / "base/base.cpp").write_text("broken")
    assert "building the stage base failed" in build(project, store, "base", status=1).stderr
    assert not store.exists()


def test_the_module_gives_each_subproject_its_targets(project):
    edit(project / "CMakeLists.txt", "subproject(base HOST_ONLY", "subproject(base USE_TEST_AMDGPU_TARGETS")
    families = [
        "-DEXAMPLE_AMDGPU_FAMILIES=GFX120x-all",
        "-DEXAMPLE_DIST_AMDGPU_FAMILIES=gfx94X-dcgpu, gfx90a:xnack+;gfx942",
    ]
    output = configure(project, *families, "-DEXAMPLE_TEST_AMDGPU_FAMILIES=gfx110X-dgpu")
    assert (
        "base: for gfx1100;gfx1101;gfx1102 -- scale: for gfx1200;gfx1201 -- ring: for gfx942;gfx90a:xnack+ --" in output
    )

    output = configure(project, families[0], "-DEXAMPLE_ENABLE_ALL=OFF", "-DEXAMPLE_ENABLE_RING=ON")
    assert output.partition("base: for ")[2].split()[0].count("gfx") == 28
    assert "ring: for gfx1200;gfx1201" in output
    assert "scale" not in output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ARTIFACT ring USE_DIST", "ARTIFACT ring USE_TEST", "A library and its tests must have the same targets"),
        ("scale/artifact.toml", "scale/artifact.toml TARGET_NEUTRAL", "each shard would make another"),
        ("subproject(scale)", "subproject(scale ARTIFACT scales)", "the topology has no artifact 'scales'"),
        ("subproject(scale)", "subproject(scale USE_DIST_TARGETS)", "unknown arguments USE_DIST_TARGETS"),
        ("anyccl_artifact(base", "#", "must come after anyccl_artifact(base)"),
        (
            "anyccl_load",
            "set(EXAMPLE_AMDGPU_FAMILIES gfx1 CACHE STRING . FORCE)\nanyccl_load",
            "'gfx1', which is no GPU family",
        ),
    ],
)
def test_configuring_fails(project, old, new, message):
    edit(project / "CMakeLists.txt", old, new)
    assert message in configure(
        project, "-DEXAMPLE_AMDGPU_FAMILIES=gfx90a", f"-DEXAMPLE_DIST_AMDGPU_FAMILIES={FAMILIES}", status=1
    )
