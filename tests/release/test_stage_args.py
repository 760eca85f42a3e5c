import json
import shutil

import pytest

from toolchain import ROOT, anyccl, anyccl_json

EXAMPLE = ROOT / "examples/staged/BUILD_TOPOLOGY.toml"
SMALL = """
[build_stages.one]
artifact_groups = ["group"]
[artifact_groups.group]
restrict_dist_families_regex = "dcgpu"
[artifacts.some-lib]
artifact_group = "group"
python_requires = ["-r needs.txt", "two\\nlines=1"]
"""


def args(topology, *flags, **options):
    return anyccl("stage", "args", "--topology", topology, *flags, **options)


@pytest.fixture
def small(tmp_path):
    path = tmp_path / "BUILD_TOPOLOGY.toml"
    path.write_text(SMALL)
    return path


def test_the_recorded_cases(therock):
    cases = json.loads((therock / "configure_stage_oracle.json").read_text())["cases"]
    assert len(cases) == 151
    for case in cases:
        result = args(therock / case["topology"], *case["args"], status=case["exit"])
        assert result.stdout == "".join(f"{line}\n" for line in case["expected"]), case["args"]
        if case["exit"] != 0:
            assert case["stderr"][0].partition("error: ")[2] in result.stderr
        elif "stderr" in case:
            assert result.stderr.splitlines() == case["stderr"]


@pytest.mark.parametrize("platform", ["linux", "windows"])
def test_the_recorded_lists(therock, platform):
    for name, recorded in json.loads((therock / "stage_artifacts_oracle.json").read_text()).items():
        stages = anyccl_json("stage", "list", "--topology", therock / name, "--platform", platform)["stages"]
        assert [(s["name"], s["type"], s["produced"], s["inbound"], s["submodules"]) for s in stages] == [
            (stage, r["type"], r["produced"], r["inbound"], r[f"submodules_{platform}"])
            for stage, r in recorded.items()
        ]


def test_projects_are_also_found_in_build_tools_and_the_topology_above(therock, tmp_path):
    (tmp_path / "build_tools").mkdir()
    shutil.copy(therock / "BUILD_TOPOLOGY.toml", tmp_path)
    for name in ("artifact_subprojects.json", "project_mappings.json"):
        shutil.copy(therock / name, tmp_path / "build_tools")
    result = anyccl(
        "stage", "args", "--projects", "ROCPRIM", "projects/clr/x", "--comments", cwd=tmp_path / "build_tools"
    )
    assert result.stdout.splitlines()[-3:] == [
        "# Enable features for projects: ROCPRIM, clr",
        "-DTHEROCK_ENABLE_HIP_RUNTIME=ON",
        "-DTHEROCK_ENABLE_PRIM=ON",
    ]


def test_the_prefix_is_a_setting():
    assert args(EXAMPLE, "--stage=base", "--oneline").stdout == "-DEXAMPLE_ENABLE_ALL=OFF -DEXAMPLE_ENABLE_BASE=ON\n"
    assert args(EXAMPLE, "--stage=base", "--cmake-prefix=MY").stdout.split()[1] == "-DMY_ENABLE_BASE=ON"


def test_a_filter_that_leaves_nothing_is_a_warning(small):
    result = args(small, "--stage", "one", "--dist-amdgpu-families", "gfx1151")
    assert "FAMILIES" not in result.stdout
    assert "leaves no family" in result.stderr


@pytest.mark.parametrize(
    ("families", "warning"), [("gfx942,gfx950", "needs ;"), ("GFX94x-dcgpu", "did you mean 'gfx94X-dcgpu'")]
)
def test_families_pass_as_they_are_with_a_warning(small, families, warning):
    result = args(small, "--stage", "one", "--amdgpu-families", families)
    assert result.stdout.startswith(f"-DTHEROCK_AMDGPU_FAMILIES={families}\n")
    assert warning in result.stderr


def test_json_has_arguments_that_need_no_shell(small):
    flags = ["--stage", "one", "--dist-amdgpu-families", "gfx94X-dcgpu;gfx950-dcgpu", "--json"]
    assert json.loads(args(small, *flags).stdout) == {
        "cmake_args": [
            "-DTHEROCK_DIST_AMDGPU_FAMILIES=gfx94X-dcgpu;gfx950-dcgpu",
            "-DTHEROCK_ENABLE_ALL=OFF",
            "-DTHEROCK_ENABLE_SOME_LIB=ON",
        ],
        "python_requires": ["-r needs.txt", "two\nlines=1"],
    }
    assert "no other form of output" in args(small, *flags, "--gha-output", status=2).stderr
    unneeded = args(EXAMPLE, "--projects", "base", "--skip-stages").stdout.strip().split(",")
    assert json.loads(args(EXAMPLE, "--projects", "base", "--skip-stages", "--json").stdout) == {
        "skip_stages": unneeded
    }


@pytest.mark.parametrize("command", ["graph", "cmake"])
def test_json_of_a_document_has_its_text(command):
    line = ["stage", command, "--topology", EXAMPLE]
    assert anyccl_json(*line) == {"text": anyccl(*line).stdout}


def test_outputs(small, tmp_path, monkeypatch):
    assert args(small, "--stage", "one", "--output-cmake-args", tmp_path / "args").stdout == ""
    assert (tmp_path / "args").read_text() == "-DTHEROCK_ENABLE_ALL=OFF\n-DTHEROCK_ENABLE_SOME_LIB=ON\n"

    outputs = tmp_path / "outputs"
    outputs.write_text("earlier=1\n")
    monkeypatch.setenv("GITHUB_OUTPUT", str(outputs))
    args(small, "--stage", "one", "--gha-output")
    earlier, cmake, opening, *value, end = outputs.read_text().splitlines()
    assert (earlier, cmake) == ("earlier=1", "cmake_args=-DTHEROCK_ENABLE_ALL=OFF -DTHEROCK_ENABLE_SOME_LIB=ON")
    assert (opening, value) == (f"pip_install_cmd<<{end}", ["-r needs.txt two", "lines=1"])


@pytest.mark.parametrize(
    "text",
    [
        SMALL.replace("\n", "\r\n"),
        SMALL.replace("\n", "\r"),
        "\ufeff" + SMALL.strip(),
        SMALL + "artifact_dep = 3\nwhatever.deep = [{}]\n[new_table]\n",
    ],
    ids=["crlf", "cr", "bom", "unknown keys"],
)
def test_files_as_people_save_them(small, text):
    clean = args(small, "--stage", "one").stdout
    small.write_bytes(text.encode())
    assert args(small, "--stage", "one").stdout == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SMALL.encode("utf-16"), "save it as UTF-8"),
        (SMALL.encode() + b"oops\n", "toml:9: this is not TOML"),
        (SMALL.encode() + b'artifact_deps = "base"\n', "toml:9: artifacts.some-lib: artifact_deps must be a list"),
        (SMALL.replace("dcgpu", "(?!igpu)").encode(), "no look-ahead"),
        (b"#" * 5_000_000, "limit of 4 MiB"),
        (b"", "it has no table [build_stages.NAME]"),
    ],
    ids=["utf-16", "syntax", "type", "regex", "size", "empty"],
)
def test_a_file_that_cannot_be_used(small, content, message):
    small.write_bytes(content)
    assert message in args(small, "--stage", "one", "--dist-amdgpu-families", "gfx942", status=1).stderr
