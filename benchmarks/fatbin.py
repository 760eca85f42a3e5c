"""Times `anyccl fatbin` beside cat, cp and zstd: fatbin.py LIBNCCL. The files are in the page cache."""

import random
import sys
import tempfile
from pathlib import Path

from commands import compare

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/release"))

import formats  # noqa: E402
from toolchain import BUILD, Toolchain, run  # noqa: E402

FATBIN = [BUILD / "bin/anyccl", "fatbin"]
ARCHITECTURES = ["gfx90a", "gfx942", "gfx950", "gfx1100"]
ROCRAND = next(Path("/usr/lib").glob("*/librocrand.so.1"))


def synthetic_artifact(work: Path, bundles: int, compress: bool) -> tuple[Path, Path]:
    """Returns an artifact with that many bundles, and a plain file with the same bytes for zstd to compress.

    Each bundle has four code objects of 390 kB, which are cut from rocRAND's GPU code at random places.
    """
    library = ROCRAND.read_bytes()
    code = b"".join(formats.unbundle(library[library.index(formats.MAGIC) :]).values())
    choose, units = random.Random(0), []
    with (work / "raw").open("wb") as raw:
        for _ in range(bundles):
            starts = {name: choose.randrange(len(code) - 390_000) for name in ARCHITECTURES}
            unit = formats.bundle({name: code[start : start + 390_000] for name, start in starts.items()})
            raw.write(unit)
            units.append(formats.compressed(unit) if compress else unit)
    (work / "demo_lib_all/stage").mkdir(parents=True)
    (work / "demo_lib_all/artifact_manifest.txt").write_text("stage\n")
    run(
        "gcc",
        "-shared",
        formats.assembly_for(units, work),
        Toolchain(work).runtime,
        "-o",
        work / "demo_lib_all/stage/lib.so",
    )
    return work / "demo_lib_all", work / "raw"


def main(nccl: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out, size = Path(folder, "out"), f"{nccl.stat().st_size / 1e6:.0f} MB"
        compare(f"list, {size}", [*FATBIN, "list", nccl], ["cat", nccl], out)
        compare(f"prune, {size}", [*FATBIN, "prune", nccl, "--keep=sm_90", "-o", out], ["cp", nccl, out], out)
    for bundles, compress in ((64, False), (64, True), (640, False)):
        with tempfile.TemporaryDirectory() as folder:
            artifact, raw = synthetic_artifact(Path(folder), bundles, compress)
            out = Path(folder, "out")
            title = f"split, {raw.stat().st_size / 1e6:.0f} MB{', compressed' if compress else ''}"
            ours, theirs = [*FATBIN, "split", artifact, "-o", out], ["zstd", "-3", "-q", raw, "-o", out]
            compare(title, ours, theirs, out, 7 if bundles == 64 else 3)


main(Path(sys.argv[1]))
