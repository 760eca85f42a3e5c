"""Runs a command again and again, with a fault at each of the system calls with which it changes files."""

import collections
import os
import re

from archives import write_archive
from toolchain import BUILD, FULL, SEED, run

KILL, FULL_DISK = "signal=KILL", "error=ENOSPC"
CHANGING_CALLS = "openat,mkdir,mkdirat,write,copy_file_range,fdatasync,rename,renameat,renameat2,unlink,unlinkat,rmdir"
CHANGING_CALLS += ",link,linkat,symlink,symlinkat"
TOPOLOGY = b'build_stages.s.artifact_groups = ["g"]\nartifact_groups.g = {}\nartifacts.a.artifact_group = "g"\n'


def archive_of(folder, content, extension="zst"):
    """Writes the one artifact of that topology."""
    return write_archive(folder / f"a_lib_generic.tar.{extension}", {"p/file": content})


def is_sampled(index, one_in=4):
    return FULL or index % one_in == SEED % one_in


def traced(options, arguments, cwd):
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # The leak checker needs ptrace for itself.
    return run("strace", "-qq", *options, BUILD / "bin/anyccl", *arguments, status=None, cwd=cwd, env=environment)


def runs_with_a_fault(fault, arguments, cwd, reset):
    """Calls `reset` before each run, and yields the step at which it met the fault, and its exit status.

    Only the first thread is traced, so the command must have just one artifact to work on. Each rename is tried, and a
    sample of the other steps."""
    reset()
    log = traced(["-e", f"trace={CHANGING_CALLS}"], arguments, cwd)
    assert log.returncode == 0, log.stderr
    counts, steps = collections.Counter(), []
    for call, rest in re.findall(r"^(\w+)\((.*)", log.stderr, re.MULTILINE):
        counts[call] += 1
        if call != "openat" or "O_CREAT" in rest:
            steps.append((call, counts[call]))
    for index, (call, number) in enumerate(steps):
        if call.startswith("rename") or is_sampled(index):
            reset()
            # A disk that is full stays so.
            when = f"{number}+" if call in ("write", "copy_file_range") else number
            result = traced(["-o", os.devnull, "-e", f"inject={call}:{fault}:when={when}"], arguments, cwd)
            yield (call, number), result.returncode
