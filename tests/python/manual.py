"""Reads the manual's code blocks, and follows the tutorial in a shell as a reader would."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support import FAKES, ROOT

BUILD = FAKES.parents[1]
# The pages for contributors quote the library's internals, which no program of a user can include.
PAGES = {
    path.stem: path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if path.stem not in ("architecture", "contributing")
}
# The tutorial's blocks that build or install anyccl. `./dev demo` and tests/check-pip test those steps.
INSTALLING = ("./dev demo\n", 'python3 -m venv venv\nsource venv/bin/activate\npip install "${checkout}[torch]"\n')
# The parts of the tutorial's output that differ from run to run.
VARYING = re.compile(r"pid \d+( on [^\s,]+)?|waiting [\d.]+ s|\b[0-9a-f]{16}\b|^anyccl: rank \d+", re.MULTILINE)


class Block(NamedTuple):
    page: str
    heading: str
    language: str
    text: str

    def __str__(self):
        return re.sub(r"\W+", "-", f"{self.page} {self.heading}")

    @property
    def imports(self):
        return set(re.findall(r"^(?:import|from) (\w+)", self.text, re.MULTILINE))


def read_blocks():
    for page, text in PAGES.items():
        heading = ""
        for match in re.finditer(r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            if match[1] is not None:
                heading = match[1]
            else:
                yield Block(page, heading, match[2], match[3])


BLOCKS = list(read_blocks())


def programs(*languages):
    """Returns the blocks in those languages, except for the tutorial's, which only run as steps of the tutorial."""
    return [block for block in BLOCKS if block.language in languages and block.page != "tutorial"]


def save(block, folder):
    path = folder / f"snippet.{'py' if block.language == 'python' else block.language}"
    path.write_text(block.text)
    return path


def tutorial_steps(with_pytorch):
    """Returns the first step, which sets up the shell, and then either the steps about PyTorch or all the others."""
    blocks = [block for block in BLOCKS if block.page == "tutorial" and block.text not in INSTALLING]
    return [block for block in blocks if block.heading.startswith("1.") or ("PyTorch" in block.heading) == with_pytorch]


class Shell:
    """One bash for a whole tutorial, so that variables, functions and background jobs last from step to step."""

    def __init__(self, folder):
        self._folder = folder
        self._commands = 0
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._process = subprocess.Popen(
            ["bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env={**os.environ, "PATH": path},
            start_new_session=True,
        )

    def run(self, commands):
        """Returns the exit status of the last command, and everything that the commands have printed."""
        self._commands += 1
        log = self._folder / f"output-{self._commands}"
        print(f"{{ {commands}\n}} > '{log}' 2>&1 < /dev/null; echo $?", file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline()), log.read_text()

    def close(self):
        os.killpg(self._process.pid, signal.SIGTERM)
        self._process.communicate()


def lines_of(output):
    """Ranks print in any order, so outputs are compared as sets of lines."""
    return set(VARYING.sub("...", output).splitlines())


def check_output(shell, commands, expected):
    output = shell.run(commands)[1]
    # Unlike a reader, the test can type `anyccl status` before the job in the background has got stuck. That command
    # also shows the jobs of other tests, which is why further lines are allowed.
    deadline = time.monotonic() + 60
    while commands == "anyccl status\n" and not lines_of(expected) <= lines_of(output) and time.monotonic() < deadline:
        time.sleep(0.1)
        output = shell.run(commands)[1]
    assert lines_of(expected) <= lines_of(output), f"{commands}printed:\n{output}but the tutorial shows:\n{expected}"


def follow(blocks, checkout):
    """Follows those steps in an empty folder that stands for a built checkout. Returns how many outputs it checked."""
    (checkout / "include").symlink_to(ROOT / "include")
    (checkout / "build").mkdir()
    for name in ("bin", "lib"):
        (checkout / "build" / name).symlink_to(BUILD / name)

    checked = 0
    with contextlib.closing(Shell(checkout)) as shell:
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            if block.language == "sh" and following is not None and following.language == "text":
                check_output(shell, block.text, following.text)
                checked += 1
            elif block.language == "sh":
                status, output = shell.run(block.text)
                assert status == 0, block.text + output
            elif block.language != "text":
                # A program's first line is a comment with the name of its file.
                Path(shell.run("pwd")[1].strip(), block.text.split()[1]).write_text(block.text)
    return checked
