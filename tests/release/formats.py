"""Reads and writes the formats of GPU code from their descriptions, and shares no code with the product."""

import hashlib
import itertools
import struct
import zlib

import msgpack
import zstandard

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


def bundle(codes, alignment=4096):
    entries = {"host-x86_64-unknown-linux--": b"", **{f"hipv4-amdgcn-amd-amdhsa--{n}": c for n, c in codes.items()}}
    table, body = MAGIC + struct.pack("<Q", len(entries)), b""
    start = len(table) + sum(24 + len(name) for name in entries)
    for name, code in entries.items():
        body += bytes(-(start + len(body)) % alignment)
        table += struct.pack("<QQQ", start + len(body), len(code), len(name)) + name.encode()
        body += code
    return table + body


def compressed(raw, version=2, method="zstd", claimed=None, level=3):
    stream = zstandard.compress(raw, level) if method == "zstd" else zlib.compress(raw)
    size = len(raw) if claimed is None else claimed
    sizes = {1: ("<I", size), 2: ("<II", 24 + len(stream), size), 3: ("<QQ", 32 + len(stream), size)}[version]
    start = b"CCOB" + struct.pack("<HH", version, method == "zstd")
    return start + struct.pack(*sizes) + hashlib.md5(raw).digest()[:8] + stream


def unbundle(unit):
    if unit.startswith(b"CCOB"):
        version, method = struct.unpack_from("<HH", unit, 4)
        start = {1: 20, 2: 24, 3: 32}[version]
        raw = (zstandard.ZstdDecompressor() if method else zlib).decompressobj().decompress(unit[start:])
        assert hashlib.md5(raw).digest()[:8] == unit[start - 8 : start]
        unit = raw
    assert unit.startswith(MAGIC)
    codes, at = {}, 32
    for _ in range(*struct.unpack_from("<Q", unit, 24)):
        offset, size, length = struct.unpack_from("<QQQ", unit, at)
        name, at = unit[at + 24 : at + 24 + length].decode(), at + 24 + length
        if not name.startswith("host"):
            codes[name.rpartition("--")[2]] = unit[offset : offset + size]
    return codes


def container(*codes):
    """Returns an NVIDIA fat binary with an empty entry for each code, such as "sm_90a" or "compute_80"."""
    flags = {"": 0, "a": 0x100000, "f": 0x200000}
    body = b""
    for code in codes:
        kind, name = code.split("_")
        number = name.rstrip("af")
        body += struct.pack("<HxxIQ12xI8xQ24x", 1 + (kind == "sm"), 64, 8, int(number), flags[name[len(number) :]])
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def container_entries(unit):
    entries, at = {}, 16
    while at < len(unit):
        kind, header, payload, sm = struct.unpack_from("<HxxIQ12xI", unit, at)
        entries[f"{['', 'compute', 'sm'][kind]}_{sm}"], at = unit[at : at + header + payload], at + header + payload
    return entries


def read_kpack(path):
    """Returns its table of contents, and the code object of each key and architecture."""
    data = path.read_bytes()
    magic, version, toc_offset = struct.unpack_from("<4sIQ", data)
    toc = msgpack.unpackb(data[toc_offset:])
    assert (magic, version, toc["format_version"], data[16:64]) == (b"KPAK", 1, 1, bytes(48))
    if toc["compression_scheme"] == "none":
        blobs = [data[blob["offset"] :][: blob["size"]] for blob in toc["blobs"]]
    else:
        blobs, at = [], toc["zstd_offset"] + 4
        for _ in range(*struct.unpack_from("<I", data, at - 4)):
            (size,) = struct.unpack_from("<I", data, at)
            blobs.append(zstandard.decompress(data[at + 4 : at + 4 + size]))
            at += 4 + size
        assert at == toc["zstd_offset"] + toc["zstd_size"]
    entries = [(key, name, entry) for key, codes in toc["toc"].items() for name, entry in codes.items()]
    assert all(e["type"] == "hsaco" and len(blobs[e["ordinal"]]) == e["original_size"] for *_, e in entries)
    return toc, {(key, name): blobs[entry["ordinal"]] for key, name, entry in entries}


def look_up(binary, marker_bytes, index, gpu):
    """What ROCm's runtime would load for a wrapper."""
    unpacker = msgpack.Unpacker()
    unpacker.feed(marker_bytes)
    marker = unpacker.unpack()
    processor, *features = gpu.split(":")
    subsets = (s for size in range(len(features), -1, -1) for s in itertools.combinations(features, size))
    for name in (":".join([processor, *subset]) for subset in subsets):
        for pattern in marker["kpack_search_paths"]:
            if (path := binary.parent / pattern.replace("@GFXARCH@", name)).exists():
                toc, codes = read_kpack(path)
                if name in toc["gfx_arches"] and (code := codes.get((f"{marker['kernel_name']}#{index}", name))):
                    return code
    return None


def assembly_for(units, folder, wrapped=None):
    """A source file whose program registers these bundles, as a compiler's would."""
    lines = ['.section .hip_fatbin,"a"']
    for i, unit in enumerate(units):
        (folder / f"unit{i}.bin").write_bytes(unit)
        lines += [".balign 4096", f'unit{i}: .incbin "{folder}/unit{i}.bin"']
    for i in range(len(units)) if wrapped is None else wrapped:
        lines += [
            '.section .hipFatBinSegment,"aw"',
            ".balign 8",
            f"wrapper{i}: .long 0x48495046, 1",
            f".quad unit{i}, 0",
        ]
        lines += [".text", f"register{i}: lea wrapper{i}(%rip), %rdi", "jmp __hipRegisterFatBinary@PLT"]
        lines += ['.section .init_array,"aw"', ".balign 8", f".quad register{i}"]
    (folder / "units.s").write_text("\n".join([*lines, '.section .note.GNU-stack,""', ""]))
    return folder / "units.s"
