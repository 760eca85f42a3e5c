"""Text from commits and files must not become a command of the CI runner that reads anyccl's output."""

import json
import re

import pytest

from bisecting import Case
from snapshots import Project
from toolchain import run

TEXTS = ["::error::x", "\u2003 ::add-mask::x", "Fix ##[error]x", "##vso[task.complete]x"]


def commands_in(result):
    """GitHub's runner trims a line and looks for :: at its start, and for ##[ anywhere. Azure's looks for ##vso[."""
    return [line for line in (result.stdout + result.stderr).splitlines() if re.search(r"^\s*::|##(vso)?\[", line)]


@pytest.mark.parametrize("text", TEXTS)
def test_a_subject_and_an_argument(tmp_path, text):
    case = Case(tmp_path, 1)
    case.commits.append(case.repository.commit({"x": ""}, subject=text))
    case.trees()
    flags = [*case.flags, "--bad=main"]
    results = [case.bisect("plan", *flags), case.bisect("run", *flags, *case.test("[ $n -lt 2 ]"), text)]
    results += [case.bisect("log", form) for form in ("--markdown=-", "--plot=-", "--json")]
    results.append(case.bisect("plan", *flags, "--good", text, status=1))
    assert [line for result in results for line in commands_in(result)] == []
    report = json.loads(results[-2].stdout)
    assert report["subject"] == text
    assert run("bash", "-c", f"printf '%s\\n' {report['reproduce']}").stdout.splitlines()[-1] == text


def test_a_diff_stays_exact_while_commands_are_stopped(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    project.change({"a.txt": "::error::x\nold\n"})
    project.configure()
    project.create()
    (project.stable / "a.txt").write_text("::error::x\nnew\n")
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    heading, _, diff = project.snapshot("diff", status=1).stdout.partition("\n")
    assert "\n ::error::x\n" in diff
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert re.fullmatch(
        rf"{heading}\n::stop-commands::(\S+)\n{re.escape(diff)}::\1::\n", project.snapshot("diff", status=1).stdout
    )
