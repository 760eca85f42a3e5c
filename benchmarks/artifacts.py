"""Times `anyccl artifact` beside tar and zstd, and `anyccl stage args`: artifacts.py [TOPOLOGY STAGE]."""

import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from commands import compare, measure

ROOT = Path(__file__).parents[1]
ANYCCL = ROOT / "build/bin/anyccl"
SYSTEM = next(Path("/usr/lib").glob("*/librocrand.so.1")).parent
# The input is real files of the kinds that a GPU stack's artifacts hold: large libraries, programs and small headers.
SOURCES = {
    "llvm_lib": sorted(SYSTEM.glob("libLLVM.so.19*")),
    "clang_lib": [Path("/usr/lib/llvm-19/lib/libclang-cpp.so.19.1").resolve()],
    "rand_lib": sorted(SYSTEM.glob("librocrand.so.*")),
    "gcc_run": sorted(Path("/usr/lib/gcc").glob("*/*/cc1*")),
    "clang_dev": [Path("/usr/lib/llvm-19/lib/clang")],
    "system_dev": [Path("/usr/include/c++"), Path("/usr/include/linux"), Path("/usr/include/hip")],
}


def new_artifact(work: Path, name: str) -> Path:
    folder = work / f"{name}_generic"
    (folder / "stage").mkdir(parents=True)
    (folder / "artifact_manifest.txt").write_text("stage\n")
    return folder


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], stdout=subprocess.DEVNULL, check=True)


def megabytes(*folders: Path) -> int:
    return round(sum(path.lstat().st_size for folder in folders for path in folder.rglob("*")) / 1e6)


def several_archives(work: Path) -> None:
    out, archives, expected = work / "out", work / "archives", work / "expected"
    folders = [new_artifact(work, name) for name in SOURCES]
    for folder, (name, sources) in zip(folders, SOURCES.items(), strict=True):
        (folder / "stage" / name).mkdir()
        run("cp", "-a", *sources, folder / "stage" / name)
        run("cp", "-aT", folder / "stage", expected)

    script = (
        'mkdir "$0"; for f; do tar -I "zstd -T0" -cf "$0/${f##*/}.tar.zst" -C "$f" artifact_manifest.txt stage; done'
    )
    ours = [ANYCCL, "artifact", "pack", *folders, "-o", out]
    compare(f"pack, {megabytes(*folders)} MB", ours, ["sh", "-c", script, out, *folders], out)
    shutil.move(out, archives)
    run("sh", "-c", script, out, *folders)
    print(f"  to {megabytes(archives)} MB; tar's are {megabytes(out)} MB")

    files = sorted(archives.glob("*.zst"))
    ours = [ANYCCL, "artifact", "unpack", *files, "--flatten", "-o", out]
    theirs = ["sh", "-c", 'mkdir "$0"; for f; do tar --zstd -xf "$f" -C "$0" --strip-components=1; done', out, *files]
    for title in ("unpack, verifying checksums", "unpack"):
        compare(title, ours, theirs, out, 11, lambda: run("diff", "-r", "--no-dereference", expected, out))
        for checksum in archives.glob("*.sha256sum"):
            checksum.unlink()


def one_large_member(work: Path) -> None:
    """This must run first, because Linux reports one peak of memory for all the children that a process has had."""
    folder, generator = new_artifact(work, "large_lib"), random.Random(0)
    with (folder / "stage/member").open("wb") as member:
        for _ in range(2048):
            member.write(generator.randbytes(1 << 19) * 2)
    run(ANYCCL, "artifact", "pack", folder, "-o", work)
    run(ANYCCL, "artifact", "unpack", work / f"{folder.name}.tar.zst", "--flatten", "-o", work / "out")
    run("cmp", folder / "stage/member", work / "out/member")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(f"pack and unpack a member of 2 GiB: at most {peak:.0f} MB resident")


def main(topology: str = str(ROOT / "examples/staged"), stage: str = "comm-libs") -> None:
    for part in (one_large_member, several_archives):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
    command = [ANYCCL, "stage", "args", "--topology", topology, "--stage", stage, "--dist-amdgpu-families=gfx94X-dcgpu"]
    times = [measure(command, Path(folder)) for _ in range(101)]
    print(f"stage args: {statistics.median(times) * 1e3:.1f} ms")


main(*sys.argv[1:])
