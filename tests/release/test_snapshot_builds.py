"""Frozen sources, built against a dependency whose layout has changed since."""

import pytest

from archives import write_tree
from snapshots import ROOT, SOURCE
from toolchain import BUILD, FULL, run
from toolchain import ROOT as PROJECT_ROOT

BAZEL = PROJECT_ROOT / ".cache/bazel/bin/bazel"
VERSIONS = {"last-stable": 1, "stable": 2, "dev": 3}
MAIN = """#include <stdio.h>
#include "comms/lib/lib.h"
#include "dep/config.h"
int main(void) { struct config c = {.ranks = 8}; printf("%d %d %d", HEADER, library_header(), ranks_of(&c)); }
"""
LIBRARY = """#include "comms/lib/lib.h"
#include "dep/config.h"
int library_header(void) { return HEADER; }
int ranks_of(const struct config* c) { return c->ranks; }
"""


def write_history(project, files, outside, settings=""):
    """Returns the library as it was prebuilt before the dependency changed."""
    project.change({"lib.c": LIBRARY} | files, {"fbcode/app/main.c": MAIN} | outside)
    for version, number in VERSIONS.items():
        header = f"#define HEADER {number}\nstruct config;\nint library_header(void), ranks_of(const struct config*);"
        fields = "int timeout, ranks;" if version == "dev" else "int ranks, timeout;"
        project.change({"lib.h": header}, {"fbcode/dep/config.h": f"struct config {{ {fields} }};"})
        project.check_out()
        project.configure(settings, destination="comms/lib")
        if version != "dev":
            assert "live source tree" not in project.create("--rotate").stderr
            run("gcc", "-c", "-Ifbcode", f"{SOURCE}/lib.c", "-o", "old.o", cwd=project.folder)
    run("ar", "rc", "libold.a", "old.o", cwd=project.folder)
    return project.folder / "libold.a"


def answer_of(version):
    return f"{VERSIONS[version]} {VERSIONS[version]} 8"


CMAKE = """cmake_minimum_required(VERSION 3.21)
project(example C)
find_package(AnycclSnapshots REQUIRED)
# This leads to the live headers too.
include_directories(${{CMAKE_SOURCE_DIR}})
add_library(dep INTERFACE)
anyccl_add_snapshots(lib SNAPSHOTS_ROOT comms/lib/snapshots {})
add_library(between INTERFACE)
target_link_libraries(between INTERFACE lib)
add_executable(chosen app/main.c)
target_link_libraries(chosen between)
foreach(version dev stable last-stable)
  add_executable(${{version}} app/main.c)
  target_link_libraries(${{version}} lib-${{version}})
endforeach()
"""


@pytest.mark.parametrize("arguments", ["", "SOURCES *.c LINK_LIBRARIES dep"])
def test_cmake_builds_all_three_against_the_new_header(project, tmp_path, arguments):
    own = "add_library(part OBJECT lib.c)\nadd_library(${ANYCCL_SNAPSHOT_TARGET} $<TARGET_OBJECTS:part>)\n"
    own = own.replace("part", "${ANYCCL_SNAPSHOT_TARGET}-part")
    prebuilt = write_history(project, {"CMakeLists.txt": own}, {"fbcode/CMakeLists.txt": CMAKE.format(arguments)})
    run("gcc", "-Ifbcode", "fbcode/app/main.c", prebuilt, "-o", tmp_path / "prebuilt", cwd=project.folder)
    assert run(tmp_path / "prebuilt").stdout == "3 2 0"

    build = tmp_path / "a build"
    run("cmake", "-S", project.folder / "fbcode", "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={BUILD}")
    run("cmake", "--build", build)
    assert {version: run(build / version).stdout for version in VERSIONS} == {
        each: answer_of(each) for each in VERSIONS
    }
    assert run(build / "chosen").stdout == answer_of("stable")
    run("cmake", build, "-DLIB_SNAPSHOT=last-stable")
    run("cmake", "--build", build)
    assert run(build / "chosen").stdout == answer_of("last-stable")

    project.create("--rotate")
    run("cmake", "--build", build)
    assert [run(build / name).stdout for name in ("stable", "chosen")] == [answer_of("dev"), answer_of("stable")]
    assert "are: dev, stable, last-stable" in " ".join(run("cmake", build, "-DLIB_SNAPSHOT=x", status=1).stderr.split())


@pytest.mark.skipif(not (FULL and BAZEL.exists()), reason="Bazel and its JDK are installed only for --full")
def test_bazel_builds_all_three_against_the_new_header(project, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(BAZEL.parents[1] / "lib/jvm"))
    # conda-forge's Bazel unpacks helpers that do not find their libraries.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BAZEL.parents[1] / "lib"))
    public = 'package(default_visibility = ["//visibility:public"])\n'
    own = public + 'cc_library(name = "lib", srcs = ["lib.c"], deps = ["//comms/lib:headers", "//dep"])\n'
    outside = {
        "fbcode/WORKSPACE": "",
        "fbcode/dep/BUILD": public + 'cc_library(name = "dep", hdrs = ["config.h"])',
        "fbcode/BUILD": 'cc_binary(name = "main", srcs = ["app/main.c"], deps = ["//comms/lib/snapshots:lib"])',
    }
    write_history(
        project,
        {"BUILD": own + 'cc_library(name = "headers", hdrs = ["lib.h"])\n'},
        outside,
        '[[rewrite]]\nkind = "labels"',
    )
    (project.root / "BUILD").write_text(project.snapshot("aliases", "--format", "bazel").stdout)
    # Bazel would download these two, which only pass on its built-in rules.
    files = {"WORKSPACE": b""}
    for language, names in {"cc": ["toolchain", "toolchain_suite"], "java": ["runtime", "import"]}.items():
        rules = "".join(f"def {language}_{name}(**k): native.{language}_{name}(**k)\n" for name in names)
        files |= {f"{language}/BUILD": b"", f"{language}/defs.bzl": rules.encode()}
    stand_in = write_tree(tmp_path / "rules", files)
    offline = ["--experimental_repository_disable_download", "--action_env=LD_LIBRARY_PATH"]
    offline += [f"--override_repository={name}={stand_in}" for name in ("rules_cc", "rules_java")]
    bazel = [BAZEL, "--batch", f"--output_user_root={tmp_path}/bazel"]
    for version in VERSIONS:
        choice = [f"--//comms/lib/snapshots:lib-version=//comms/lib/snapshots:lib-{version}"] * (version != "stable")
        result = run(*bazel, "run", *offline, *choice, "//:main", cwd=project.folder / "fbcode")
        assert result.stdout == answer_of(version)


def test_buck2s_aliases(project):
    """Buck2 cannot be installed, so Python evaluates the file."""
    project.change({"a": "1"}, {"fbcode/.buckconfig": ""})
    project.check_out()
    project.create()
    assert "no last-stable" in project.refused("aliases", "--format", "buck2", "--default", "last-stable")
    text = project.snapshot("aliases", "--format", "buck2", "--name", "x", "--target", "src:core").stdout
    for config, chosen in (({}, ":x-stable"), ({("x", "version"): "dev"}, ":x-dev")):
        aliases = {}
        functions = {
            "alias": lambda name, actual, visibility, aliases=aliases: aliases.update({name: actual}),
            "read_config": lambda section, key, default, config=config: config.get((section, key), default),
        }
        exec(text, functions)
        assert aliases == {
            "x-dev": "//comms/lib/src:core",
            "x-stable": f"//{ROOT.removeprefix('fbcode/')}/stable/lib/src:core",
            "x": chosen,
        }
