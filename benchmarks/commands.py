"""Times one of anyccl's commands alternately with a standard tool that does comparable work."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path


def measure(command: list[object], output: Path) -> float:
    shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
    start = time.perf_counter()
    subprocess.run([str(part) for part in command], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def private_megabytes(command: list[object]) -> float:
    """Runs the command, and returns the peak of its anonymous memory, sampled every millisecond."""
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2].split()
        peak = max(peak, int(status[0]) if status else 0)
        time.sleep(0.001)
    return peak / 1000


def compare(
    title: str,
    ours: list[object],
    theirs: list[object],
    output: Path,
    rounds: int = 7,
    check: Callable[[], object] = lambda: None,
) -> None:
    """Prints how the two commands' times compare. `check` is called once, to verify what ours has left in `output`."""
    measure(ours, output)
    check()
    times = [(measure(theirs, output), measure(ours, output))[::-1] for _ in range(rounds + 1)][1:]
    own, other = (statistics.median(column) for column in zip(*times, strict=True))
    ratio = statistics.median(a / b for a, b in times)
    measure(["true"], output)
    print(
        f"{title:<36}{ratio:6.2f} of {theirs[0]}'s time ({own:.3f} / {other:.3f} s), {private_megabytes(ours):.0f} MB"
    )
