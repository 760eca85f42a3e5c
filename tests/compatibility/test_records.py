"""Holds the commands, their JSON and the Python API to their records in abi/. With --record it adds to those."""

import pytest

import records
from command_facts import command_facts, helps
from json_facts import json_facts
from python_facts import python_facts
from records import NULL, REQUIRED, Fact
from toolchain import ROOT


@pytest.fixture
def hold(request):
    def check(name, subject, current):
        path = ROOT / "abi" / name
        recorded = records.read(path)
        if broken := records.broken_promises(recorded, current):
            advice = f"This breaks what abi/{name} promises to users. Keep the old form working beside the new one."
            pytest.fail("\n".join([*broken, advice]), pytrace=False)
        new = records.additions(recorded, current)
        if request.config.getoption("record"):
            records.write(path, subject, recorded | new)
        elif new:
            advice = f"These are new. Run `./dev record-abi` to add them to abi/{name}."
            pytest.fail("\n".join([*map(str, sorted(new)), advice]), pytrace=False)

    return check


def test_commands_and_flags(hold, tmp_path):
    hold("commands.txt", "the commands, with their flags and arguments", command_facts(tmp_path))


def test_json(hold, tmp_path, github):
    facts = json_facts(tmp_path, github)
    with_json = {command for command, text in helps().items() if "  --json " in text}
    assert with_json == {fact.owner for fact in facts}, "each command that has --json needs a scenario in json_facts.py"
    hold("json.txt", "the keys of each command's JSON, with the types of their values", facts)


def test_python(hold):
    hold("python.txt", "the Python package's names and signatures", python_facts())


@pytest.mark.parametrize(
    ("before", "after", "is_compatible"),
    [
        ([("x", "number")], [("x", "number"), ("y", "string")], True),
        ([("x", "number")], [], False),
        ([("x", "number")], [("x", "string")], False),
        ([("x", "number")], [("x", NULL)], False),
        ([("x", NULL)], [("x", "string")], True),
        ([("x", NULL)], [("y", NULL)], False),
        ([("x", REQUIRED)], [("x", "is optional")], True),
        ([("x", "is optional")], [("x", REQUIRED)], False),
        ([("x", "is optional")], [("x", "is optional"), ("y", REQUIRED)], False),
        ([], [("x", REQUIRED)], True),
    ],
)
def test_which_changes_are_compatible(before, after, is_compatible):
    recorded, current = ({Fact("f", *fact) for fact in facts} for facts in (before, after))
    assert (records.broken_promises(recorded, current) == []) == is_compatible
