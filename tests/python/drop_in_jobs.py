"""Runs the programs of nccl_programs.py under `anyccl exec`."""

import collections
import os
import sys
from pathlib import Path

from support import FAKES, run

ANYCCL = FAKES.parents[1] / "bin" / "anyccl"
PROGRAMS = [sys.executable, Path(__file__).with_name("nccl_programs.py")]
ON_REAL_GPU = bool(os.environ.get("ANYCCL_TEST_GPU"))
VENDORS = ["gpu"] if ON_REAL_GPU else ["cuda", "hip"]
NVIDIA = VENDORS[0]
FAKE_LIBRARIES = {"cuda": "nccl-23203", "hip": "rccl-22803"}
COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "gather", "scatter", "all_to_all"]
TABLE = "anyccl-tuning 2\nmessages\n" + "".join(f"{name} ordinary 0 16384\n" for name in COLLECTIVES)


class Jobs:
    def __init__(self, vendor, folder):
        self.folder, self.runs, self.programs = folder, 0, PROGRAMS
        self.environment = {name: value for name, value in os.environ.items() if name != "ANYCCL_BACKEND"}
        self.environment.update(CALLER_VENDOR=vendor, ANYCCL_CACHE_DIR=str(folder / "cache"), ANYCCL_TIMEOUT="30")
        if vendor == "gpu":
            # The ranks may have to share a GPU, which takes NCCL 2.30 or later.
            self.environment.update(
                NCCL_MULTI_RANK_GPU_ENABLE="1",
                NCCL_NVLS_ENABLE="0",
                NCCL_SOCKET_IFNAME="lo",
                NCCL_RAS_ENABLE="0",
            )
        else:
            self.environment.pop("ANYCCL_NCCL_LIBRARY", None)
            self.environment.update(LD_LIBRARY_PATH=f"{FAKES / FAKE_LIBRARIES[vendor]}:{FAKES / vendor}")
            self.environment.update(FAKE_GPU_CAPABILITY="94")  # Not every clang can compile for the fake's newest GPU.

    def store_table(self, size, *program, **variables):
        """Has the program measure its tables, to learn their names, and then replaces them with TABLE."""
        self.run(size, *(program or ["sums"]), **variables, ANYCCL_AUTOTUNE="1")
        for path in (self.folder / "cache" / "tuning").iterdir():
            path.write_text(TABLE)

    def command(self, size, *program, flags=(), **variables):
        self.runs += 1
        meeting = self.folder / f"run-{self.runs}"
        meeting.mkdir()
        command = [ANYCCL, "exec", "--report", self.folder / "report", *flags, "--"]
        command += [ANYCCL, "run", "-n", size, "--bind", "none", "--keep-going", "--"]
        rank = [*self.programs, *program] if program[0] != "sh" else program
        return [str(word) for word in command + list(rank)], self.environment | variables | {
            "CALLER_FOLDER": str(meeting)
        }

    def run(self, size, *program, check=True, **options):
        command, environment = self.command(size, *program, **options)
        return run(*command, env=environment, check=check, timeout=100)

    def rows(self):
        """The last job's report, as (collective, bytes, calls, path, reason)."""
        lines = (self.folder / "report").read_text().splitlines()
        rows = [[*line.split(maxsplit=4), ""] for line in lines if not line.startswith("#")]
        return [(row[0], int(row[1]), int(row[2]), row[3], row[4]) for row in rows]

    def calls(self, path, reason=""):
        counts = collections.Counter()
        for collective, _, calls, taken, why in self.rows():
            if taken == path and reason in why:
                counts[collective] += calls
        return dict(counts)
