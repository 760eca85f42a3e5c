"""The `anyccl` command, which is a native program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("bin") / "anyccl"
    if not program.exists():
        sys.exit(
            "anyccl: this package was built without the command, since the headers of CLI11, fmt and nlohmann-json "
            "could not all be found. Install them (apt-get install libcli11-dev libfmt-dev "
            "nlohmann-json3-dev), and then this package again."
        )
    # Python ignores these signals, and the program and its ranks would inherit that setting.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
