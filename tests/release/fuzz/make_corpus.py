"""make_corpus.py FOLDER: writes small files of every format, for the fuzzer to start from."""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import formats
from toolchain import MAIN, Toolchain, fatbin, kernel_source, run


def make_corpus(corpus, work):
    tools = Toolchain(work)
    raw = formats.bundle({"gfx942": b"a" * 9, "gfx90a:xnack+": b"b" * 9000}, alignment=8)
    units = [raw, *(formats.compressed(raw, version, method) for version in (1, 2, 3) for method in ("zlib", "zstd"))]
    for i, unit in enumerate(units):
        (corpus / f"bundle{i}").write_bytes(unit)
    (work / "main.cpp").write_text(MAIN)
    source = formats.assembly_for(units[:2], work)
    small = ["-Wl,-z,noseparate-code,-z,norelro"]
    files = [tools.link([source], "-shared", *small), tools.link([source, work / "main.cpp"], "-no-pie", *small)]
    files += [tools.hip(kernel_source("k"), ["gfx942", "gfx90a"], flag) for flag in ("--offload-compress", "-fgpu-rdc")]
    files += [tools.cuda(kernel_source("k"), ["sm_80", "sm_90"], "-rdc=true")]
    files += [tools.link([files[-1], tools.cuda_device_link(files[-1:], ["sm_80", "sm_90"])], "-shared", *small)]
    run("ar", "qcs", corpus / "archive", files[2])
    for path in files:
        shutil.copy(path, corpus / f"elf{files.index(path)}")
    (work / "a_b_c/p").mkdir(parents=True)
    (work / "a_b_c/artifact_manifest.txt").write_text("p")
    shutil.copy(files[0], work / "a_b_c/p")
    for scheme in ("none", "zstd"):
        fatbin("split", work / "a_b_c", "-o", work / scheme, "--compression", scheme)
        shutil.copy(work / scheme / "a_b_gfx942/p/.kpack/a_b_gfx942.kpack", corpus / scheme)


with tempfile.TemporaryDirectory() as folder:
    make_corpus(Path(sys.argv[1]), Path(folder))
