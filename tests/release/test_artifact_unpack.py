import random

import pytest
import zstandard

from archives import (
    FOLDER,
    MANIFEST,
    PIPE,
    HardLink,
    Program,
    Symlink,
    checksum_file,
    read_tree,
    sha256,
    tar_bytes,
    write_archive,
    write_tree,
)
from toolchain import anyccl, run

pytestmark = pytest.mark.parsers

LAYOUTS = ["--flatten", "--bootstrap", "--json"]


def unpack(output, *arguments, status=0):
    return anyccl("artifact", "unpack", "-o", output, *arguments, status=status)


@pytest.fixture
def pair(tmp_path):
    library = {
        "a/stage/lib": FOLDER,
        "a/stage/lib/liba.so.1": Program(b"a"),
        "a/stage/lib/liba.so": Symlink("liba.so.1"),
        "a/stage/lib/again": HardLink("a/stage/lib/liba.so.1"),
        "a/stage/both": b"same",
    }
    headers = {"b/include/b\u0301.h": b"b", "b/both": b"same", "a/stage/include/a.h": b"h"}
    return [
        write_archive(tmp_path / "a_lib_gfx942:xnack+.tar.zst", library, ["a/stage", "", "absent"]),
        write_archive(tmp_path / "a_dev_generic.tar.xz", headers, ["b", "a/stage"]),
    ]


def test_flatten(pair, tmp_path):
    output = write_tree(tmp_path / "out", {"mine": b"kept", "both": b"old"})
    unpack(output, *pair, "--flatten")
    assert read_tree(output) == {
        "mine": b"kept",
        "both": b"same",
        "lib/liba.so.1": Program(b"a"),
        "lib/again": Program(b"a"),
        "lib/liba.so": Symlink("liba.so.1"),
        "include/a.h": b"h",
        "include/b\u0301.h": b"b",
    }
    assert (output / "lib/again").samefile(output / "lib/liba.so.1")
    assert (output / "lib/again").stat().st_mode & 0o7000 == 0
    before = read_tree(output)
    unpack(output, *pair, "--flatten")
    assert read_tree(output) == before


def test_bootstrap(pair, tmp_path):
    output = write_tree(
        tmp_path / "out", {"a/stage/lib/stale": b"", "a/stage/include": Symlink("x"), "a/build/kept": b""}
    )
    unpack(output, *pair, "--bootstrap")
    assert sorted(read_tree(output)) == [
        "a/build/kept",
        "a/stage.prebuilt",
        *(f"a/stage/{name}" for name in ("both", "include/a.h", "lib/again", "lib/liba.so", "lib/liba.so.1")),
        "absent",
        "absent.prebuilt",
        "b.prebuilt",
        "b/both",
        "b/include/b\u0301.h",
    ]
    broken = write_archive(tmp_path / "a_run_generic.tar.zst", {"b/file": b"", "elsewhere": b""}, ["b"])
    unpack(output, broken, "--bootstrap", status=1)
    assert not (output / "b.prebuilt").exists()


def test_extract(pair, tmp_path):
    output = write_tree(tmp_path / "out", {f"a_dev_generic/{MANIFEST}": b"", "a_dev_generic/stale": b""})
    unpack(output, *pair)
    assert sorted(path.name for path in output.iterdir()) == ["a_dev_generic", "a_lib_gfx942:xnack+"]
    assert sorted(read_tree(output / "a_dev_generic")) == [
        "a/stage/include/a.h",
        MANIFEST,
        "b/both",
        "b/include/b\u0301.h",
    ]
    (output / "a_dev_generic" / MANIFEST).unlink()
    assert "is in the way, and is no artifact" in unpack(output, *pair, status=1).stderr


def test_an_archive_made_with_tar(tmp_path):
    folder = write_tree(tmp_path / "in", {MANIFEST: b"\xef\xbb\xbfa/stage/\r\n", "a/stage/file": b"x"})
    with (folder / "a/stage/sparse").open("wb") as sparse:
        sparse.seek(1 << 20)
        sparse.write(b"middle")
        sparse.truncate(3 << 20)
    archive = tmp_path / "a_lib_generic.tar.zst"
    run("tar", "--zstd", "--sparse", "-cf", archive, "-C", folder, f"./{MANIFEST}", "./a")
    checksum_file(archive).write_text(f"{sha256(archive).upper()}  {archive.name}\r\n")
    unpack(tmp_path / "out", archive, "--flatten")
    assert read_tree(tmp_path / "out") == read_tree(folder / "a/stage")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "attempt",
    [
        lambda outside: {"p/../../../outside/file": b"new"},
        lambda outside: {f"{outside}/file": b"new"},
        lambda outside: {"p/link": Symlink(str(outside)), "p/link/file": b"new"},
        lambda outside: {"p/link": Symlink(str(outside)), "p/link/folder": FOLDER},
        lambda outside: [("p/link", Symlink(f"{outside}/file")), ("p/link", b"new")],
        lambda outside: {"p/link": HardLink(f"{outside}/file")},
        lambda outside: {"p/link": HardLink("p/../../outside/file")},
        lambda outside: {"p/link": Symlink(str(outside)), "p/hard": HardLink("p/link/file")},
        lambda outside: {"p/link": Symlink(f"{outside}/file"), "p/hard": HardLink("p/link")},
        lambda outside: {"p/pipe": PIPE},
    ],
)
def test_nothing_is_written_outside(tmp_path, layout, attempt):
    outside = write_tree(tmp_path / "outside", {"file": b"old"})
    archive = write_archive(tmp_path / "a_lib_generic.tar.zst", attempt(outside))
    assert str(archive) in unpack(tmp_path / "out", archive, layout, status=1).stderr
    assert read_tree(outside) == {"file": b"old"}
    assert (outside / "file").stat().st_nlink == 1


def test_links_that_were_there_before_are_not_followed(tmp_path):
    outside = write_tree(tmp_path / "outside", {"file": b"old", "stage/kept": b""})
    output = write_tree(
        tmp_path / "out",
        {"soft": Symlink(f"{outside}/file"), "hard": HardLink("../outside/file"), "way": Symlink(str(outside))},
    )
    unpack(output, write_archive(tmp_path / "a.tar.zst", {"p/soft": b"new", "p/hard": b"new"}), "--flatten")
    assert read_tree(output) == {"soft": b"new", "hard": b"new", "way": Symlink(str(outside))}
    unpack(output, write_archive(tmp_path / "b.tar.zst", {"p/way/file": b"new"}), "--flatten", status=1)
    for prefix in ("way/stage", "way", "../outside", str(outside), "."):
        unpack(output, write_archive(tmp_path / "c.tar.zst", {}, [prefix]), "--bootstrap", status=1)
    assert read_tree(outside) == {"file": b"old", "stage/kept": b""}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (b"one", b"two", "different bytes at x"),
        (b"one", b"one more", "different bytes at x"),
        (Symlink("a"), Symlink("b"), "different links at x"),
        (Symlink("a"), b"a", "different kinds of file at x"),
        (FOLDER, b"a", " at x"),
    ],
)
def test_two_archives_that_disagree(tmp_path, first, second, message):
    archives = [
        write_archive(tmp_path / f"{i}_lib_generic.tar.zst", {"p/x": content})
        for i, content in enumerate([first, second])
    ]
    refusal = unpack(tmp_path / "out", *archives, "--flatten", status=1).stderr
    assert message in refusal
    assert all(archive.name in refusal for archive in archives)


def test_many_archives_that_overlap(tmp_path):
    generator = random.Random(2)
    files = {f"d{i % 7}/e{i % 3}/{i}": generator.randbytes(generator.randrange(300_000)) for i in range(60)}
    chosen = [generator.sample(sorted(files), 40) for _ in range(8)]
    archives = [
        write_archive(tmp_path / f"{i}.tar.zst", {f"p/{n}": files[n] for n in names}) for i, names in enumerate(chosen)
    ]
    unpack(tmp_path / "out", *archives, "--flatten")
    assert read_tree(tmp_path / "out") == {name: files[name] for names in chosen for name in names}


def test_damage_is_never_taken_for_content(tmp_path):
    generator = random.Random(3)
    content = generator.randbytes(300_000)
    anyccl(
        "artifact", "pack", write_tree(tmp_path / "a_lib_generic", {MANIFEST: b"p", "p/file": content}), "-o", tmp_path
    )
    archive = tmp_path / "a_lib_generic.tar.zst"
    whole = archive.read_bytes()
    archive.write_bytes(whole + b"\0")
    assert "does not match its checksum" in unpack(tmp_path / "out", archive, status=1).stderr
    checksum_file(archive).unlink()
    for at in [0, 3, len(whole) - 1, *generator.sample(range(len(whole)), 10)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            archive.write_bytes(damaged)
            assert "truncated or corrupt" in unpack(tmp_path / "out", archive, status=1).stderr
    assert read_tree(tmp_path / "out") == {}


def test_a_file_outlives_a_truncated_successor(tmp_path):
    archive = tmp_path / "a.tar.zst"
    archive.write_bytes(zstandard.compress(tar_bytes([(MANIFEST, b"p"), ("p/file", bytes(100_000))])[:50_000]))
    output = write_tree(tmp_path / "out", {"file": b"old"})
    unpack(output, archive, "--flatten", status=1)
    assert read_tree(output) == {"file": b"old"}


def test_archives_that_break_the_format(tmp_path):
    def refusal(*arguments, **options):
        archive = write_archive(tmp_path / "a.tar.zst", *arguments, **options)
        return unpack(tmp_path / "out", archive, "--flatten", status=1).stderr

    assert f"first member must be {MANIFEST}" in refusal({"p/file": b"", MANIFEST: b"p"}, prefixes=None)
    assert "pq/file lies outside the prefixes" in refusal({"pq/file": b""})
    assert "folders deep" in refusal({"p/" + "d/" * 200 + "file": b""})


def test_limits(tmp_path):
    archive = write_archive(tmp_path / "a.tar.zst", {f"p/{i}": bytes(1024) for i in range(4)})
    unpack(tmp_path / "out", archive, "--flatten", "--max-size=4K", "--max-members=4")
    assert "limit of 3072 bytes" in unpack(tmp_path / "out", archive, "--flatten", "--max-size=3K", status=1).stderr
    assert "limit of 3 " in unpack(tmp_path / "out", archive, "--flatten", "--max-members=3", status=1).stderr
    with (write_tree(tmp_path / "in", {MANIFEST: b"."}) / "huge").open("wb") as huge:
        huge.truncate(2 << 40)
    run("tar", "--zstd", "--sparse", "-cf", tmp_path / "b.tar.zst", "-C", tmp_path / "in", MANIFEST, "huge")
    assert f"limit of {1 << 40} bytes" in unpack(tmp_path / "out", tmp_path / "b.tar.zst", status=1).stderr
