"""The lint step that keeps the folders of src/ in layers."""

import sys

import pytest

from support import ROOT, run


def findings(tmp_path, includes):
    """Checks a tree in which each file includes the header that `includes` gives for it."""
    for name in {*includes, *includes.values()}:
        (path := tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#include <vector>\n" + (f'#include "{includes[name]}"\n' if name in includes else ""))
    result = run(sys.executable, ROOT / "scripts/check_includes.py", "src", cwd=tmp_path, check=False)
    assert result.returncode == (result.stderr != "")
    return result.stderr.splitlines()


def test_layers_pass(tmp_path):
    layers = {"cli/a.cpp": "release/b.hpp", "release/b.hpp": "base/c.hpp", "base/c.hpp": "base/d.hpp"}
    assert findings(tmp_path, layers) == []


def test_a_cycle_is_shown_with_a_line_for_each_edge(tmp_path):
    cycle = {"a/1.cpp": "a/inner/2.hpp", "a/inner/3.cpp": "b/4.hpp", "b/5.cpp": "a/6.hpp"}
    assert findings(tmp_path, cycle) == [
        "These folders include each other: a/inner -> b -> a -> a/inner",
        "  src/a/inner/3.cpp:2: includes b/4.hpp",
        "  src/b/5.cpp:2: includes a/6.hpp",
        "  src/a/1.cpp:2: includes a/inner/2.hpp",
    ]


@pytest.mark.parametrize(
    ("upper", "lower"), [("runtime", "release"), ("release", "runtime"), ("cli", "runtime"), ("python", "runtime")]
)
def test_forbidden_borders(tmp_path, upper, lower):
    assert findings(tmp_path, {f"{upper}/x/a.cpp": f"{lower}/y/b.hpp"}) == [
        f"{upper}/ may not include {lower}/:",
        f"  src/{upper}/x/a.cpp:2: includes {lower}/y/b.hpp",
    ]
