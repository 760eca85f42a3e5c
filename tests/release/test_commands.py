"""What all commands have in common."""

import os
import re
import shlex

import pytest

from toolchain import BUILD, anyccl, run


def commands(*above):
    """Each command that does something, with its help."""
    text = anyccl(*above, "--help").stdout
    names = re.findall(r"^  ([a-z][\w.-]*) ", text.partition("Subcommands:")[2].partition("\n\n")[0], re.MULTILINE)
    return {each: help_ for name in names for each, help_ in commands(*above, name).items()} if names else {above: text}


@pytest.fixture(scope="module")
def helps():
    return commands()


@pytest.fixture(autouse=True)
def on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")


def test_each_has_an_example_with_its_own_flags(helps):
    assert len(helps) > 35
    for command, text in helps.items():
        words = shlex.split(text.partition("Example:\n")[2].partition(" -- ")[0].partition(" | ")[0])
        assert " ".join(command) in " ".join(words), command
        for flag in (word.partition("=")[0] for word in words if word.startswith("-")):
            assert re.search(rf"[ ,]{flag}[ ,\n]", text.partition("Example:")[0]), (command, flag)


def test_each_that_reports_has_json(helps):
    silent = sorted(command for command, text in helps.items() if "--json" not in text and ".py" not in command[0])
    assert silent == [("completion",), ("exec",), ("run",)]


def test_wrong_usage_exits_with_2(helps):
    for command in helps:
        result = anyccl(*command, "--no-such-flag", status=255 if command == ("bisect", "step") else 2)
        assert (result.stdout, result.stderr[:8]) == ("", "anyccl: "), command


def test_the_version():
    assert re.fullmatch(r"anyccl \d+\.\d+\.\d+\n", anyccl("--version").stdout)


def test_text_from_elsewhere_cannot_drive_a_terminal():
    odd = "a\x1b[2Jb\x9bc\u202ed\udcffé€😀"
    assert "'a?[2Jb?c?d?é€😀'" in anyccl("completion", odd, status=2).stderr


COMPLETE = {
    "bash": "source <(anyccl completion bash); IFS=' ' read -ra COMP_WORDS <<< \"$0\"; "
    '[[ $0 == *" " ]] && COMP_WORDS+=(""); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _anyccl; echo "${COMPREPLY[@]}"',
    "zsh": "source <(anyccl completion zsh); [[ -n $_comps[anyccl] ]] && "
    'words=("${(@s: :)0}") && '
    'emulate ksh && COMP_WORDS=("${words[@]}") && COMP_CWORD=$((${#words[@]} - 1)) && _anyccl; echo "${COMPREPLY[@]}"',
    "fish": "anyccl completion fish | source; complete -C $argv[1] | cut -f1",
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_completion(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for line, expected in {
        "anyccl sn": "snapshot",
        "anyccl snapshot ro": "rollback rotate",
        "anyccl snapshot create --stage stable --rota": "--rotate --rotate-only",
        "anyccl bench all_reduce --vers": "--versus",
    }.items():
        assert sorted(run(shell, "-c", COMPLETE[shell], line, cwd=tmp_path).stdout.split()) == expected.split(), line
