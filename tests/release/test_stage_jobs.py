import json
import re

import pytest

from toolchain import ROOT, anyccl, anyccl_json, run

pytestmark = pytest.mark.parsers

EXAMPLE = ROOT / "examples/staged/BUILD_TOPOLOGY.toml"
CHAIN = """
[anyccl]
families = "families.toml"
[build_stages]
package = { artifact_groups = ["package"] }
upper = { artifact_groups = ["upper"], type = "per-arch" }
1st = { artifact_groups = ["lower"], type = "per-arch" }
[artifact_groups]
lower = { type = "per-arch" }
upper = { type = "per-arch", artifact_group_deps = ["lower"] }
package = {}
[artifacts]
lower = { artifact_group = "lower" }
upper = { artifact_group = "upper" }
package = { artifact_group = "package", artifact_deps = ["upper"] }
"""
FAMILIES = """
[families]
hopper = ["sm_90", "sm_90a"]
ampere = ["sm_80"]
[ci]
hopper = {}
ampere = { from = "push" }
"""


def matrix(topology, *flags):
    return anyccl_json("stage", "matrix", "--topology", topology, *flags)


def needs_of_jobs(planned):
    return [(job["name"], job["needs"]) for stage in planned["stages"] for job in stage["jobs"]]


@pytest.fixture
def chain(tmp_path):
    (tmp_path / "families.toml").write_text(FAMILIES)
    path = tmp_path / "BUILD_TOPOLOGY.toml"
    path.write_text(CHAIN)
    return path


def inline_toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{key} = {inline_toml(item)}" for key, item in value.items()) + "}"


@pytest.fixture
def recorded_tests(therock, tmp_path):
    recorded = json.loads((therock / "test_matrix_oracle.json").read_text())
    recorded["jobs"]["hip-tests"]["job_name"] = {"windows": "hip-tests (PAL)"}
    path = tmp_path / "tests.toml"
    path.write_text("[jobs]\n" + "".join(f"{name} = {inline_toml(job)}\n" for name, job in recorded["jobs"].items()))
    return path, recorded


def test_the_default_families_are_therocks(therock):
    recorded = json.loads((therock / "gpu_families.json").read_text())
    events = {"presubmit": "pull_request", "postsubmit": "push", "nightly": "schedule"}
    for platform in ("linux", "windows"):
        families = anyccl_json("stage", "families", "--platform", platform)["families"]
        assert {family["name"]: family["targets"] for family in families} == recorded["family_to_targets"]
        assert {family["name"]: family["ci_from"] for family in families if family["ci_from"]} == {
            row[platform]["family"]: events[row["trigger"]]
            for row in recorded["ci_families"].values()
            if platform in row
        }


def test_therocks_jobs(therock):
    topology = therock / "BUILD_TOPOLOGY.toml"
    jobs = dict(needs_of_jobs(matrix(topology)))
    assert jobs.pop("compiler-runtime") == []
    assert set(map(tuple, jobs.values())) == {("compiler-runtime",)}
    assert [name for name in jobs if "(" in name] == [
        f"math-libs ({family})" for family in ("gfx94X-dcgpu", "gfx110X-all", "gfx1151", "gfx120X-all")
    ]
    assert len(jobs) == 4 + 9
    assert "comm-libs" in [stage["name"] for stage in matrix(topology, "--platform=Windows")["omitted"]]
    assert [stage["name"] for stage in matrix(topology, "--projects=rccl")["stages"]] == [
        "compiler-runtime",
        "comm-libs",
    ]


def test_order_with_another_projects_families(chain):
    planned = matrix(chain, "--event", "push")
    assert needs_of_jobs(planned) == [
        ("1st (hopper)", []),
        ("1st (ampere)", []),
        ("upper (hopper)", ["1st (hopper)"]),
        ("upper (ampere)", ["1st (ampere)"]),
        ("package", ["upper (hopper)", "upper (ampere)"]),
    ]
    assert [stage["level"] for stage in planned["stages"]] == [0, 1, 2]
    assert planned["stages"][0]["jobs"][0]["amdgpu_targets"] == "sm_90,sm_90a"
    assert matrix(chain)["dist_amdgpu_families"] == "hopper"


@pytest.mark.parametrize(
    "typed",
    [["gfx94X-dcgpu;gfx1151"], [" GFX94x-DCGPU, gfx1151,"], ["gfx94x gfx1151"], ["gfx94x", "gfx1151", "GFX1151"]],
)
def test_families_as_people_type_them(typed):
    planned = matrix(EXAMPLE, "--amdgpu-families", *typed)
    assert planned["dist_amdgpu_families"] == "gfx94X-dcgpu;gfx1151"
    assert planned["stages"][2]["jobs"][0]["dist_amdgpu_families"] == "gfx94X-dcgpu"


def test_an_unknown_family_and_one_that_no_filter_admits():
    command = ["stage", "matrix", "--topology", EXAMPLE, "--amdgpu-families"]
    assert "did you mean 'gfx110X-all'" in anyccl(*command, "gfx110X-al", status=2).stderr
    assert "comm-libs has no job: its filter admits none of gfx1151" in anyccl(*command, "gfx1151").stderr


def test_workflows_pass_actionlint(conda_programs, therock, chain, tmp_path):
    hostile = chain.rename(chain.with_name('a"b: #${{ github.token }}.toml'))
    for topology in (therock / "BUILD_TOPOLOGY.pr4450.toml", hostile):
        text = anyccl("stage", "matrix", "--topology", topology, "--event=push", "--workflow").stdout
        (tmp_path / "stages.yml").write_text(text)
        run(conda_programs / "actionlint", tmp_path / "stages.yml")
    assert re.findall(r"needs: (.*)", text) == ['["_1st"]', '["upper"]']
    assert "${{ github.token }}" not in text


def test_a_workflow_names_its_files_from_the_repositorys_root(chain):
    (chain.parent / ".git").mkdir()
    text = anyccl("stage", "matrix", "--workflow", cwd=chain.parent / ".git").stdout
    assert 'TOPOLOGY: "BUILD_TOPOLOGY.toml"\n  FAMILY_TABLE: "families.toml"' in text


def test_a_family_that_an_earlier_stage_filters_out_waits_for_all_of_it(chain):
    chain.write_text(CHAIN.replace("lower = { type", 'lower = { restrict_dist_families_regex = "hop", type'))
    assert dict(needs_of_jobs(matrix(chain, "--event=push")))["upper (ampere)"] == ["1st (hopper)"]


def test_graphs(therock, chain):
    assert anyccl("stage", "graph", "--topology", chain).stdout.splitlines() == [
        "flowchart LR",
        '  s0["package"]',
        '  s1[["upper (per family)"]]',
        '  s2[["1st (per family)"]]',
        "  s1 --> s0",
        "  s2 --> s1",
    ]
    chain.write_text(CHAIN.replace("1st", "'a\"<b>\\'"))
    assert (
        "a&quot;&lt;b&gt;"
        in run("dot", "-Tsvg", input=anyccl("stage", "graph", "--format=dot", cwd=chain.parent).stdout).stdout
    )
    # Most of its stages need the foundation too, but through compiler-runtime.
    dot = anyccl("stage", "graph", "--topology", therock / "BUILD_TOPOLOGY.pr4450.toml", "--format=dot").stdout
    assert re.findall(r"s0 -> \w+", dot) == ["s0 -> s1"]


def test_the_recorded_test_jobs(recorded_tests):
    table, recorded = recorded_tests
    assert len(recorded["cases"]) == 29
    for case in recorded["cases"]:
        platform = case["platform"]
        result = anyccl_json(
            "stage", "tests", "--tests", table, "--platform", platform, "--amdgpu-families", case["family"]
        )
        assert [job["job_name"] for job in result["jobs"] if job["shard"] == 1] == case["expected_jobs"]
        assert [job["name"] for job in result["sanity"]] == ["sanity"]
        for name in {job["name"] for job in result["jobs"]}:
            shards = recorded["jobs"][name].get("total_shards_dict", {}).get(platform, 1)
            assert [job["shard"] for job in result["jobs"] if job["name"] == name] == list(range(1, shards + 1))


def test_the_recorded_table_has_an_exclusion_that_matches_nothing(recorded_tests, therock):
    result = anyccl("stage", "check", "--topology", therock, "--tests", recorded_tests[0])
    assert "warning: jobs.hiptensor.exclude_family: 'gfx101X-all' matches no family" in result.stdout


def test_selecting_test_jobs(tmp_path, monkeypatch):
    def jobs(*flags):
        result = anyccl_json("stage", "tests", "--topology", EXAMPLE, "--amdgpu-families=gfx94x,gfx1151,gfx90a", *flags)
        return [(job["amdgpu_family"], job["name"], job["shard"]) for job in result["jobs"]]

    assert jobs("--test-type=quick") == [
        ("gfx94X-dcgpu", "scale", 1),
        ("gfx94X-dcgpu", "ring", 1),
        ("gfx90a", "scale", 1),
    ]
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    assert jobs("--projects=*", "--labels=test:ring", "--gha-output") == [("gfx94X-dcgpu", "ring", 1)]
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    assert [(job["multi_gpu"], job["extra"]) for job in json.loads(outputs["jobs"])] == [
        (True, {"command": "bin/ring-test"})
    ]
    assert "did you mean 'ring'" in anyccl("stage", "tests", "--topology", EXAMPLE, "--projects=rnig", status=2).stderr


def test_a_topology_of_the_largest_size(tmp_path):
    """All stages form one chain of groups, which is declared backwards, and use one artifact of the first stage."""
    lines = []
    for i in reversed(range(2000)):
        groups = [f"g{k}" for k in range(max(i - 3, 0), i)]
        lines += [
            f"build_stages.s{i}.artifact_groups = ['g{i}']",
            f"artifact_groups.g{i}.artifact_group_deps = {groups}",
        ]
        lines += [f"artifacts.a{i} = {{ artifact_group = 'g{i}', artifact_deps = {['a0'] if i else []} }}"]
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text("\n".join(lines))
    stages = matrix(tmp_path)["stages"]
    assert [(stage["name"], stage["level"]) for stage in stages] == [(f"s{i}", i) for i in range(2000)]
    assert stages[-1]["needs"] == ["s1998", "s1997", "s1996", "s0"]
    assert anyccl("stage", "graph", cwd=tmp_path).stdout.count("-->") == 1999
