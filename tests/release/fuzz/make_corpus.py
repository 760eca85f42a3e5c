"""make_corpus.py fatbin|text FOLDER: writes small files of every format, for that fuzzer to start from."""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import zstandard

import formats
from archives import MANIFEST, HardLink, Symlink, tar_bytes
from toolchain import MAIN, ROOT, Toolchain, fatbin, kernel_source, run


def make_binaries(corpus, work):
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
    files += [tools.hip(kernel_source("k"), ["gfx942", "gfx90a"], "--offload-new-driver", "-fgpu-rdc")]
    files += [tools.cuda(kernel_source("k"), ["sm_90a"], form, "-o", "unit.o") for form in ("-cubin", "-ptx")]
    (corpus / "embedded").write_bytes(b"x".join([b"", *units[:2], *(path.read_bytes() for path in files[-2:])]))
    (corpus / "compressed").write_bytes(zstandard.compress(files[-2].read_bytes()))
    (corpus / "record").write_text('"a,b",sha256=x,1\r\na.dist-info/RECORD,,\n')
    run("ar", "qcs", corpus / "archive", files[2])
    run("llvm-ar-19", "--format=bsd", "qcs", corpus / "bsd-archive", files[2])
    for path in files:
        shutil.copy(path, corpus / f"elf{files.index(path)}")
    (work / "a_b_c/p").mkdir(parents=True)
    (work / "a_b_c/artifact_manifest.txt").write_text("p")
    shutil.copy(files[0], work / "a_b_c/p")
    for scheme in ("none", "zstd"):
        fatbin("split", work / "a_b_c", "-o", work / scheme, "--compression", scheme)
        shutil.copy(work / scheme / "a_b_gfx942/p/.kpack/a_b_gfx942.kpack", corpus / scheme)


def make_texts(corpus, _):
    def files(*patterns):
        return [path.read_bytes() for pattern in patterns for path in ROOT.glob(pattern)]

    members = {MANIFEST: b"p\n", "p/a/b": b"x", "p/l": Symlink("a"), "p/h": HardLink("p/a/b")}
    tar = tar_bytes(members.items())
    # In the order of text_fuzzer.cpp's readers.
    samples = [
        [
            b"2026-01-05T17:00:00.5+0100",
            b"1.5G",
            b"a_lib_gfx942:xnack+.tar.zst",
            b"/a/**/[!b-c]?*",
            b"../x",
            b"s3://a:b@c",
        ],
        [
            b"<a class=x href='a%20b&amp;.tar.zst'>a</a><A HREF=\"sub/\">",
            b"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"
            b"<Contents><Key>a/b</Key><Size>1</Size><ETag>e</ETag></Contents></ListBucketResult>",
        ],
        files("examples/staged/*.toml", "src/release/topology/*.toml"),
        files("examples/staged/*/artifact.toml"),
        [tar, zstandard.compress(tar)],
        files("tests/stored/bisect-1/*"),
        files("tests/stored/snapshot-1/*/*.txt"),
        files("tests/stored/snapshot-1/*.toml"),
        [b'FLAGS = [\n  "a"] if x else []  # c\ncxx_library(deps = ["root//comms/lib:a", \'../../../stable/x\'],\n)'],
        files("tests/stored/tuning-*/*"),
        files("tests/stored/dump-1/*"),
    ]
    for reader, texts in enumerate(samples):
        for number, text in enumerate(texts):
            (corpus / f"{reader}-{number}").write_bytes(bytes([ord("a") + reader]) + text)


with tempfile.TemporaryDirectory() as folder:
    {"fatbin": make_binaries, "text": make_texts}[sys.argv[1]](Path(sys.argv[2]), Path(folder))
