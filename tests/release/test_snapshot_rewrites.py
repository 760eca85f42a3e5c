import pytest

from snapshots import ROOT, SOURCE, contents

CELL = {"fbcode/.buckconfig": ""}
LABELS = '[[rewrite]]\nkind = "labels"\n'
STAGE = "comms/lib/snapshots/stable/lib"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"//comms/lib:core"', f'"//{STAGE}:core"'),
        ("'//comms/lib/net'", f"'//{STAGE}/net'"),
        ('"//comms/lib/..."', f'"//{STAGE}/..."'),
        ('"@fbcode//comms/lib:defs.bzl"', f'"@fbcode//{STAGE}:defs.bzl"'),
        ('"fbcode//comms/lib"', f'"fbcode//{STAGE}"'),
        ('"""$(exe //comms/lib:gen) $(location //folly:x)"""', f'"""$(exe //{STAGE}:gen) $(location //folly:x)"""'),
        ('"//comms/library:x", "//comms:lib", "other//comms/lib:x", "@other//comms/lib", ":local"', None),
        ('"https://comms/lib/x", "//comms/lib/snapshots:lib", "//comms/lib/shared/a:b", "//comms/lib:version"', None),
        ('1,  # "//comms/lib:core"\n', None),
    ],
)
def test_labels(project, before, after):
    project.change(
        {"defs.bzl": f"X = [{before}]\n", "BUCK": 'Y = "//comms/lib:y"', "net/BUCK": "", "notes.txt": before}, CELL
    )
    project.check_out()
    project.configure(LABELS + 'keep = ["//comms/lib/shared/...", "//comms/lib:version"]')
    assert project.create().stderr == ""
    assert (project.stable / "defs.bzl").read_text() == f"X = [{after or before}]\n"
    assert (project.stable / "notes.txt").read_text() == before


FLAG = f'"-I{ROOT}/stable"'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('[\n    "-DA",\n]', f'[\n    {FLAG},\n    "-DA",\n]'),
        ('[  # Why.\r\n\t"-DA"]', f'[  # Why.\r\n\t{FLAG},\r\n\t"-DA"]'),
        ('["-DA"] + MORE', f'[{FLAG}, "-DA"] + MORE'),
        ("[]", f"[{FLAG}]"),
        ("select({'a': []})", f"[{FLAG}] + select({{'a': []}})"),
        ("[x for x in Y]", f"[{FLAG}] + [x for x in Y]"),
        ("[1] if A else [\n2]", f"[{FLAG}] + ([1] if A else [\n2])"),
    ],
)
def test_the_stages_include_path_comes_first(project, before, after):
    project.change({"defs.bzl": f"FLAGS = {before}\nOTHER = []\n"})
    project.configure(LABELS + 'include_in = ["FLAGS"]')
    project.create()
    assert (project.stable / "defs.bzl").read_bytes().decode() == f"FLAGS = {after}\nOTHER = []\n"
    project.configure(LABELS + 'include_in = ["FLAGS", "RENAMED"]')
    assert "no build file sets RENAMED" in project.refused("create", "--stage", "stable")


def test_every_rule_gets_the_include_path_by_default(project):
    project.change(
        {
            "BUCK": 'cxx_library(\n    name = "a",\n)\ncxx_binary(name = "b", preprocessor_flags = F)\ngenrule()\n',
            "sub/BUILD": 'cc_library(name = "c")\n',
        }
    )
    project.configure(LABELS)
    project.create()
    assert (project.stable / "BUCK").read_text() == (
        f'cxx_library(\n    name = "a",\n    exported_preprocessor_flags = [{FLAG}],\n)\n'
        f'cxx_binary(name = "b", preprocessor_flags = [{FLAG}] + F)\ngenrule()\n'
    )
    assert (project.stable / "sub/BUILD").read_text() == 'cc_library(name = "c", includes = ["../.."])\n'


def test_after_a_rotation_nothing_refers_to_stable(project):
    mentions = [
        "//comms/lib/snapshots/@/lib:x",
        f"-I{ROOT}/@",
        f"/some/checkout/{ROOT}/@/lib.",
        "${TOP}/comms/lib/snapshots/@",
        "snapshots/@/lib/x.h",
        "../../@/lib",
    ]
    spared = '"snapshots/stable" comms/other/snapshots/stable/x snapshots/stable-2/x a stable sort ../stable/x'
    spared += f" https://example.test/{ROOT}/stable/x third_party/{ROOT}/stable/y"
    text = "\n".join([*mentions, spared])
    project.change(
        {
            "notes": text.replace("@", "stable"),
            "link": ("120000", "../../stable/lib/notes"),
            "binary": f"\0{ROOT}/stable/",
            "CMakeLists.txt": "add_library(core a.cc)  # ABI-stable\nset(NAME core)\n",
            "BUCK": 'cxx_library(deps = ["//comms/lib:x"])',
        },
        CELL,
    )
    project.check_out()
    rules = (
        '[[rewrite]]\nfiles = "CMakeLists.txt"\n'
        "regex = '^add_library\\((\\w+)'\nreplace = 'add_library(\\1-{stage}'\n"
        '[[rewrite]]\nliteral = "NAME core"\nreplace = "NAME {stage}_core"\n'
    )
    project.configure(rules + LABELS)
    project.create()
    stable = contents(project.stable)
    project.configure()
    project.snapshot("rotate")
    assert {path: data.decode() for path, (_, data) in contents(project.last_stable).items()} == {
        "notes": text.replace("@", "last-stable"),
        "link": "../../last-stable/lib/notes",
        "binary": f"\0{ROOT}/stable/",
        "CMakeLists.txt": "add_library(core-last-stable a.cc)  # ABI-stable\nset(NAME last-stable_core)\n",
        "BUCK": stable["BUCK"][1].decode().replace("/stable", "/last-stable"),
    }
    assert project.drift(status=0) == {}
    project.change({"notes": "newer"})
    project.create()
    project.snapshot("rollback")
    assert contents(project.stable) == stable
    assert project.drift(status=0) == {}


def test_references_to_the_live_tree_are_reported(project):
    project.change(
        {
            "a.h": "",
            "tests/t.h": "",
            "src/a.cc": '#include "comms/lib/a.h"\n#include <vector>\n  # include <comms/lib/tests/t.h>\n'
            '#include "../a.h"\n#include "../../../../../a.h"\n// #include "comms/lib/tests/t.h"\n',
            "BUCK": '# //comms/lib:comment\nX = ["//comms/lib/src:a", "//folly:x", "-Ifbcode/comms/lib/src", "lib"]\n',
            "CMakeLists.txt": "add_library(lib src/a.cc ${CMAKE_CURRENT_SOURCE_DIR}/src/a.cc)\n"
            f"include_directories(${{CMAKE_SOURCE_DIR}}/{SOURCE}/src)\n",
            "inside": ("120000", "a.h"),
            "outside": ("120000", "../../../../a.h"),
            "README.md": f"See {SOURCE}/a.h",
        },
        CELL,
    )
    project.check_out()
    project.configure('exclude = ["tests"]', destination="comms/lib")
    references = project.json("create", "--stage", "stable")["stages"][0]["live_references"]
    assert [tuple(each.values())[:3] for each in references] == [
        ("BUCK", 2, "//comms/lib/src"),
        ("BUCK", 2, "-Ifbcode/comms/lib/src"),
        ("CMakeLists.txt", 2, f"/{SOURCE}/src"),
        ("outside", 0, "../../../../a.h"),
        ("src/a.cc", 3, "comms/lib/tests/t.h"),
        ("src/a.cc", 5, "../../../../../a.h"),
    ]
    assert "warning: stable: src/a.cc:3 refers to the live source tree" in project.create().stderr


def test_labels_of_a_source_that_is_the_whole_workspace(project):
    kept = '"//visibility:public", "//conditions:default", "echo // done"'
    project.change(
        {"MODULE.bazel": 'module(name = "own")', "BUILD": f'X = [{kept}, "@own//:a", "//tests:b"]', "tests/BUILD": ""}
    )
    project.check_out()
    project.configure('exclude = ["tests"]\n' + LABELS)
    assert "BUILD:1 refers to what the snapshot lacks: //snapshots/stable/lib/tests:b" in project.create().stderr
    pointed = '"@own//snapshots/stable/lib:a", "//snapshots/stable/lib/tests:b"'
    assert (project.stable / "BUILD").read_text() == f"X = [{kept}, {pointed}]"


def test_a_link_that_no_longer_leads_anywhere_is_reported(project):
    project.change({"dep.h": ("120000", "../dep.h")}, {"fbcode/comms/dep.h": ""})
    project.check_out()
    assert "dep.h refers to what the snapshot lacks: ../dep.h" in project.create().stderr
