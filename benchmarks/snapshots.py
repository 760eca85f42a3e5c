"""Times `anyccl snapshot` beside `git archive | tar x` and sha256sum."""

import os
import random
import subprocess
import tempfile
from pathlib import Path

from commands import compare

ANYCCL = Path(__file__).parents[1] / "build/bin/anyccl"


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], stdout=subprocess.DEVNULL, check=True)


def make_repository(folder: Path, files: int) -> None:
    """Each file is a random choice of lines of the system's C++ headers, with sizes as uneven as a real library's."""
    generator = random.Random(0)
    headers = sorted(Path("/usr/include/c++").rglob("*.h"))
    lines = [line for header in headers for line in header.read_bytes().splitlines(keepends=True)]
    weights = [generator.lognormvariate(0, 1.2) for _ in range(files)]
    lines_per_weight = 30e6 / 1600 * files / sum(weights) / (sum(map(len, lines)) / len(lines))
    for number, weight in enumerate(weights):
        path = folder / f"comms/lib/part{number // 160}/unit{number // 16}/file{number}.cc"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(generator.choices(lines, k=round(weight * lines_per_weight))))
    git = ["git", "-C", folder, "-c", "user.name=b", "-c", "user.email=b@example.test", "-c", "gc.auto=0"]
    for step in (["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", "Add"], ["repack", "-adq"]):
        run(*git, *step)


def peak_megabytes(command: list[object]) -> float:
    """Runs the command, and returns the peak resident memory of the largest process that it starts."""
    script = "import os,sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    output = subprocess.check_output(["python3", "-Sc", script, *map(str, command)])
    return int(output.split()[-1]) * 1024 / 1e6


def time_snapshots(folder: Path, files: int) -> None:
    make_repository(folder, files)
    os.sync()
    source, root = folder / "comms/lib", folder / "snapshots"
    megabytes = sum(path.stat().st_size for path in source.rglob("*.cc")) / 1e6
    create: list[object] = [
        ANYCCL,
        "snapshot",
        "create",
        "--stage=stable",
        "--source",
        source,
        "--snapshots-root",
        root,
    ]
    unpack = ["sh", "-c", 'mkdir "$0"; git -C "$1" archive HEAD comms/lib | tar x -C "$0"', root, folder]
    title = f"{files} files, {megabytes:.0f} MB"
    compare(f"create, {title}", create, unpack, root, 11, lambda: run("diff", "-r", source, root / "stable/lib"))
    verify: list[object] = [ANYCCL, "snapshot", "verify", "--snapshots-root", root]
    hashing = ["sh", "-c", 'find "$0" -type f -exec sha256sum {} +', root / "stable/lib"]
    compare(f"verify, {title}", verify, hashing, folder / "nothing", 11)
    run("rm", "-r", root)
    print(f"  largest process: {peak_megabytes(create):.0f} MB in create, {peak_megabytes(verify):.0f} MB in verify")


for count in (1600, 16000):
    with tempfile.TemporaryDirectory() as work:
        time_snapshots(Path(work), count)
