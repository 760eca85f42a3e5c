import pytest

from toolchain import ROOT, anyccl, anyccl_json

pytestmark = pytest.mark.parsers

# Each line with a remark must get one finding: its severity, and words of its message.
FAULTY = """
[source_sets.one]
submodules = ["shared"]
path_prefixes = ["projects/a"]
disable_platforms = ["macos"]  # error: expected linux or windows
[source_sets.two]
submodules = [
  "own",
  "shared",  # error: 'shared' is in the source set one too
]
path_prefixes = [
  "projects/a/",  # error: is in the source set one too
  "../up",  # error: relative path
]
external_git_sources = [
  { name = "a", origin = "o", path = "optional-sources/a" },  # error: needs a name, an origin, a commit
  { name = "b", origin = "o", commit = "c", path = "optional-sources/" },  # error: must lie below
  { name = "C", origin = "o", commit = "c", path = "optional-sources/c" },  # error: the name 'C'
]

[build_stages.first]
artifact_groups = ["a", "b", "cc"]  # error: a cycle of stages: first -> second -> first
type = "perarch"  # error: expected generic or per-arch
[build_stages.second]
artifact_groups = [
  "c",  # error: is generic, but this stage is per-arch
  "d",
  "missing",  # error: unknown group 'missing'
]
type = "per-arch"
[build_stages.Third_Stage]  # error: joined by single hyphens
artifact_groups = ["d"]  # error: is in two stages: second

[artifact_groups.a]
artifact_group_deps = ["b"]  # error: a cycle of groups: a -> b -> a
restrict_dist_families_regex = "dcgpu|^gfx9"  # warning: admits an integrated GPU: gfx90c-igpu, gfx90c
[artifact_groups.b]
artifact_group_deps = ["a", "c"]
restrict_dist_families_regex = "(dcgpu"  # error: a bad regex
disable_platforms = ["windows"]  # warning: unknown key 'disable_platforms'
[artifact_groups.c]
source_sets = ["onne"]  # error: did you mean 'one'
[artifact_groups.cc]
restrict_dist_families_regex = "DCGPU"  # error: admits no GPU family
[artifact_groups.d]
type = "per-arch"
[artifact_groups.orphan]  # error: in no stage

[artifacts.x]
artifact_group = "a"
type = "target-specific"
artifact_dep = []  # error: did you mean 'artifact_deps'
feature_group = "lower"  # error: A-Z and 0-9
platform = "Linux"  # error: platform has 'Linux'
disable_processors = ["arm64"]  # error: expected x86_64 or aarch64
disable_platforms_if_flags_not_set = { windows = "no-flag" }  # error: 'no-flag' must be
[artifacts.y]
artifact_group = "c"
feature_name = "X"  # error: duplicate feature X: x has it too
python_requires = "numpy"  # error: must be a list
test_artifacts = ["nothing"]  # warning: unknown artifact 'nothing'
artifact_deps = [
  "x",
  "v",  # warning: v comes after its user
  "absent",  # error: unknown artifact 'absent'
]
[artifacts.z]  # warning: no artifact_group
artifact_deps = ["z"]  # error: a cycle of artifacts: z -> z
[artifacts.v]
artifact_group = "c"
[artifacts.w]
artifact_group = "e"  # error: unknown group 'e'
"""

FAULTY_TESTS = """
[jobs.one]
platform = ["linux"]
exclude_family.linux = [
  "gfx1100",
  "gfx101X-all",  # warning: matches no family that CI tests on linux, which calls those GPUs gfx101X-dgpu
  "gfx94x-dcgpu",  # error: did you mean 'gfx94X-dcgpu'
]
multi_gpu = ["gfx942"]  # warning: which calls those GPUs gfx94X-dcgpu
total_shards = 0  # error: from 1 to 256
[jobs.two]
exclude_families = []  # error: did you mean 'exclude_family'
include_family.linus = []  # error: did you mean 'linux'
"""

FAULTY_FAMILIES = """
integrated = ["apu"]  # error: no family or target
[families]
small = ["gfx1"]
big_ones = ["gfx2"]  # error: cannot name a family
none = []  # error: has no targets
[ci.smal]  # error: did you mean 'small'
from = "nightly"  # error: one of pull_request, push, schedule
"""

SOUND = '[build_stages.one]\nartifact_groups = ["a"]\n[artifact_groups.a]\n'


def expect_remarks(path, findings):
    remarks = {n: line.partition("  # ")[2] for n, line in enumerate(path.read_text().split("\n"), 1) if "  # " in line}
    assert {(f["file"], f["line"]) for f in findings} == {(str(path), line) for line in remarks}
    for line, remark in remarks.items():
        severity, words = remark.split(": ", 1)
        assert any(f["line"] == line and f["severity"] == severity and words in f["message"] for f in findings), remark


@pytest.mark.parametrize(
    ("flag", "text"),
    [("--topology", FAULTY), ("--tests", FAULTY_TESTS), ("--family-table", FAULTY_FAMILIES)],
    ids=str.split("topology tests families"),
)
def test_every_fault_at_once_with_its_line(tmp_path, flag, text):
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text(SOUND)
    path = tmp_path / "faulty.toml"
    path.write_text(text, newline="\r\n")
    expect_remarks(path, anyccl_json("stage", "check", flag, path, status=1, cwd=tmp_path)["findings"])


def test_real_files_have_only_warnings(therock):
    main = anyccl("stage", "check", "--topology", therock / "BUILD_TOPOLOGY.toml").stdout
    assert "warning: artifact_groups.rocjitsu: unknown key 'disable_platforms'" in main
    assert "rccl" not in main
    earlier = therock / "BUILD_TOPOLOGY.pr4450.toml"
    assert f"{earlier}:275: warning" in anyccl("stage", "check", "--topology", earlier).stdout
    anyccl("stage", "check", "--topology", earlier, "--strict", status=1)


def test_the_example_is_clean():
    assert anyccl("stage", "check", "--strict", cwd=ROOT / "examples/staged").stdout == "0 errors and 0 warnings\n"


def test_other_commands_refuse_a_faulty_topology(tmp_path):
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text(SOUND + "[artifact_groups.b]\n")
    assert (
        "toml:4: artifact_groups.b: the group is in no stage"
        in anyccl("stage", "matrix", status=1, cwd=tmp_path).stderr
    )


def test_a_file_that_cannot_be_read_is_one_finding_among_the_rest(tmp_path):
    settings = '[anyccl]\ntests = "absent.toml"\nfamilies = "broken.toml"\n'
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text(SOUND + "[artifact_groups.b]\n" + settings)
    (tmp_path / "broken.toml").write_text("\n[families")
    findings = anyccl_json("stage", "check", status=1, cwd=tmp_path)["findings"]
    assert [(f["file"], f["line"]) for f in findings] == [
        ("BUILD_TOPOLOGY.toml", 4),
        ("absent.toml", 0),
        ("broken.toml", 2),
    ]


def test_a_table_from_a_later_release(tmp_path):
    (tmp_path / "families.toml").write_text("version = 2\n")
    result = anyccl("stage", "families", "--family-table", tmp_path / "families.toml", status=1)
    assert "needs a newer anyccl" in result.stderr


@pytest.mark.parametrize(
    ("start", "step", "end"),
    [("[", "a.", "a]"), ("[[", '"a".', "a]]"), ("", "a . ", "a = 1"), ("a = ", "[", ""), ("a = ", "{a.a = ", "1")],
)
def test_absurd_nesting_is_refused(tmp_path, start, step, end):
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text(f"{SOUND}{start}{step * 200_000}{end}")
    (finding,) = anyccl_json("stage", "check", status=1, cwd=tmp_path)["findings"]
    assert (finding["line"], finding["message"]) == (4, "this is nested deeper than the limit of 32 levels")


def test_dots_and_brackets_in_text_are_no_nesting(tmp_path):
    noise = ".[{" * 50
    texts = [f'"\\"{noise}"', f"'{noise}\\'", f'"""\n"{noise}""""', f"'''{noise}\n'{noise}'''"]
    (tmp_path / "BUILD_TOPOLOGY.toml").write_text(f"{SOUND}[metadata] # {noise}\nnotes = [{', '.join(texts)}]")
    anyccl("stage", "check", cwd=tmp_path)
