"""Artifacts as TheRock's own tools write and read them: with Python's tarfile."""

import hashlib
import io
import lzma
import os
import tarfile
from dataclasses import dataclass

import zstandard

MANIFEST = "artifact_manifest.txt"


@dataclass
class Symlink:
    target: str


@dataclass
class HardLink:
    target: str


@dataclass
class Program:
    content: bytes


FOLDER = object()
PIPE = object()


def tar_bytes(members):
    """`members` is a list of names and contents."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.mtime, info.uid, info.uname = 1_700_000_000.25, 1001, "runner"
            data = content.content if isinstance(content, Program) else content
            if isinstance(content, Symlink | HardLink):
                info.type = tarfile.SYMTYPE if isinstance(content, Symlink) else tarfile.LNKTYPE
                info.linkname = content.target
            elif content is FOLDER or content is PIPE:
                info.type = tarfile.DIRTYPE if content is FOLDER else tarfile.FIFOTYPE
            else:
                info.size, info.mode = len(data), 0o4755 if isinstance(content, Program) else 0o600
            tar.addfile(info, io.BytesIO(data) if info.isfile() else None)
    return buffer.getvalue()


def write_archive(path, members, prefixes=("p",), checksum=True):
    members = list(members.items()) if isinstance(members, dict) else members
    if prefixes is not None:
        members = [(MANIFEST, "".join(f"{prefix}\n" for prefix in prefixes).encode()), *members]
    tar = tar_bytes(members)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(tar, preset=0) if path.suffix == ".xz" else zstandard.compress(tar))
    if checksum:
        checksum_file(path).write_text(sha256(path) + "\n")
    return path


def write_build(folder, *stems):
    """An archive for each name, with one file of that name in it."""
    return [write_archive(folder / f"{stem}.tar.zst", {f"p/{stem}": stem.encode()}) for stem in stems]


def checksum_file(path):
    return path.with_name(path.name + ".sha256sum")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def open_archive(path):
    with path.open("rb") as file:
        tar = lzma.decompress(file.read()) if path.suffix == ".xz" else zstandard.open(file).read()
    return tarfile.open(fileobj=io.BytesIO(tar))


def write_tree(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is FOLDER:
            path.mkdir()
        elif isinstance(content, Symlink):
            path.symlink_to(content.target)
        elif isinstance(content, HardLink):
            path.hardlink_to(root / content.target)
        elif isinstance(content, Program):
            path.write_bytes(content.content)
            path.chmod(0o755)
        else:
            path.write_bytes(content)
    return root


def read_tree(root):
    """Returns the tree in the form that write_tree takes. It lists a folder only if that is empty."""
    files = {}
    for folder, folders, names in os.walk(root):
        for path in (root / folder / name for name in folders + names):
            name = str(path.relative_to(root))
            if path.is_symlink():
                files[name] = Symlink(os.readlink(path))
            elif path.is_file():
                files[name] = Program(path.read_bytes()) if path.stat().st_mode & 0o100 else path.read_bytes()
            elif not any(path.iterdir()):
                files[name] = FOLDER
    return files
