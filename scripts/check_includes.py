"""check_includes.py SRC: fails if the folders of SRC include each other in a cycle, or across a forbidden border.

Every folder is a node of its own, also one that lies inside another.
"""

import graphlib
import itertools
import re
import sys
from pathlib import Path

# No file below the first folder may include one below the second. The runtime and the release tools share only base/,
# and the command, the Python package and the drop-in reach the runtime through its public headers.
FORBIDDEN = [("runtime", "release"), *((user, "runtime") for user in ("release", "cli", "python", "drop_in"))]
SOURCE_SUFFIXES = {".c", ".cpp", ".cu", ".h", ".hpp", ".in", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')

# For each pair of folders, the first line by which one includes the other.
Edges = dict[tuple[Path, Path], str]


def read_edges(root: Path) -> Edges:
    edges: Edges = {}
    for source in sorted(path for path in root.rglob("*") if path.suffix in SOURCE_SUFFIXES):
        for number, line in enumerate(source.read_text().splitlines(), 1):
            if not (include := INCLUDE.match(line)):
                continue
            candidates = [(base / include[1]).resolve() for base in (source.parent, root)]
            header = next((path for path in candidates if path.is_file()), None)
            if header and header.is_relative_to(root.resolve()):
                pair = source.parent.relative_to(root), header.parent.relative_to(root.resolve())
                if pair[0] != pair[1]:
                    edges.setdefault(pair, f"{source}:{number}: includes {include[1]}")
    return edges


def forbidden_includes(edges: Edges) -> list[str]:
    return [
        f"{upper}/ may not include {lower}/:\n  {line}"
        for (source, header), line in edges.items()
        for upper, lower in FORBIDDEN
        if source.is_relative_to(upper) and header.is_relative_to(lower)
    ]


def cycles(edges: Edges) -> list[str]:
    """graphlib finds one cycle at a time, so each one's edges are removed before the search for the next."""
    left, found = dict(edges), []
    while True:
        sorter = graphlib.TopologicalSorter[Path]()
        for source, header in left:
            sorter.add(header, source)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            folders = error.args[1]
            lines = "".join(f"\n  {left.pop(pair)}" for pair in itertools.pairwise(folders))
            found.append(f"These folders include each other: {' -> '.join(map(str, folders))}{lines}")
        else:
            return found


if __name__ == "__main__":
    all_edges = read_edges(Path(sys.argv[1]))
    sys.exit("\n".join(forbidden_includes(all_edges) + cycles(all_edges)) or None)
