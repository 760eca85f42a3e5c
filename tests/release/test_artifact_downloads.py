"""fetch against a server that fails, and the cache."""

import os
import pty
import random
import subprocess
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from archives import checksum_file, read_tree, write_archive, write_build
from servers import Reply, wait_until
from toolchain import BUILD, anyccl

pytestmark = pytest.mark.parsers

CONTENT = random.Random(5).randbytes(400_000)
ARCHIVE = "/run/a_lib_generic.tar.zst"


@pytest.fixture
def store(server, tmp_path):
    write_archive(tmp_path / "built/a_lib_generic.tar.zst", {"p/file": CONTENT})
    return server.publish(tmp_path / "built")


def fetch(store, output, *flags, status=0):
    result = anyccl("artifact", "fetch", "--store", store, "--flatten", "-o", output, *flags, status=status)
    return read_tree(output) if status == 0 else result.stderr


def start_fetch(store, output, stderr=subprocess.PIPE):
    command = [BUILD / "bin/anyccl", "artifact", "fetch", "--store", store, "--flatten", "-o", output]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, text=True)


def cached_files():
    return list(Path(os.environ["ANYCCL_CACHE_DIR"]).glob("*/*"))


def cut(at, stall=None):
    return lambda asked, reply: replace(reply, cut_at=at, stall=stall)


def ranges(server):
    return [asked.headers.get("Range") for asked in server.asked_for(ARCHIVE)]


@pytest.mark.parametrize("index", ["index.html", "index-gfx94X-dcgpu.html", ""])
def test_index_pages(server, tmp_path, index):
    write_build(tmp_path / "built", "a_lib_generic", "a_lib_gfx942:xnack+")
    store = server.publish(tmp_path / "built", index=index)
    assert sorted(fetch(store, tmp_path / "out", "--amdgpu-families=gfx94x")) == [
        "a_lib_generic",
        "a_lib_gfx942:xnack+",
    ]


def test_the_page_of_a_targets_family_or_one_that_is_named(server, tmp_path):
    write_build(tmp_path / "built", "a_lib_generic", "a_lib_gfx942")
    store = server.publish(tmp_path / "built", index="index-gfx94X-dcgpu.html")
    server.files["/run/"] = lambda _: Reply(403)
    assert len(fetch(store, tmp_path / "target", "--amdgpu-targets=gfx942")) == 2
    assert len(fetch(f"{store}/index-gfx94X-dcgpu.html", tmp_path / "named")) == 1
    assert "403; there is no index.html there either" in fetch(store, tmp_path / "none", status=1)


def test_downloads_run_side_by_side(server, tmp_path):
    archives = write_build(tmp_path / "built", *(f"a{i}_lib_generic" for i in range(4)))
    together = threading.Barrier(4, timeout=60)
    server.faults = {f"/run/{archive.name}": [lambda _, reply: (together.wait(), reply)[1]] for archive in archives}
    assert len(fetch(server.publish(tmp_path / "built"), tmp_path / "out")) == 4
    assert not together.broken


def test_a_download_resumes_as_long_as_it_gets_on(server, store, tmp_path):
    server.faults[ARCHIVE] = [Reply(503), *[cut(1000)] * 9]
    assert fetch(store, tmp_path / "out") == {"file": CONTENT}
    assert ranges(server) == [None, None, *(f"bytes={i}000-" for i in range(1, 10))]


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("oddity", ["ignores ranges", "says 200", "file changes", "file shrinks"])
def test_resuming_from_odd_servers(server, store, tmp_path, oddity, has_checksum):
    whole = server.files[ARCHIVE]
    older = Reply(200, bytes(500_000), {"ETag": "older"}, 1000 if oddity == "file changes" else 450_000)
    server.faults[ARCHIVE] = {
        "ignores ranges": [cut(1000), Reply(200, whole)],
        "says 200": [cut(1000), lambda _, reply: replace(reply, status=200)],
    }.get(oddity, [older])
    if not has_checksum:
        del server.files[ARCHIVE + ".sha256sum"]
    assert fetch(store, tmp_path / "out") == {"file": CONTENT}


def test_waits_grow_and_end(server, store, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCCL_RETRY_WAIT", "0.05")
    times = []
    server.faults[ARCHIVE] = [lambda *_: (times.append(time.monotonic()), Reply(503))[1]] * 10
    assert f"{ARCHIVE} answered 503 (tried 6 times)" in fetch(store, tmp_path / "out", status=1)
    assert all(times[i + 1] - times[i] >= 0.05 * 2**i for i in range(5))


def test_a_server_that_falls_silent(server, store, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCCL_HTTP_TIMEOUT", "1")
    never = threading.Event()
    server.faults[ARCHIVE] = [cut(0, never)]
    result = anyccl("artifact", "fetch", "--store", store, "-o", tmp_path / "out")
    never.set()
    assert "too slow" in result.stderr


def test_wrong_content_never_gets_in(server, store, tmp_path):
    wrong = Reply(200, write_archive(tmp_path / "wrong.tar.zst", {"p/file": b"wrong"}).read_bytes())
    server.faults[ARCHIVE] = [wrong] * 4
    assert "does not match its checksum" in fetch(store, tmp_path / "out", status=1)
    assert (read_tree(tmp_path / "out"), cached_files()) == ({}, [])
    assert fetch(store, tmp_path / "out") == {"file": CONTENT}


def test_errors_name_the_file_but_no_password(server, store, tmp_path):
    server.faults[ARCHIVE] = [Reply(404)]
    refusal = fetch(store.replace("//", "//me:hunter2@"), tmp_path / "out", status=1)
    assert f"{server.url}{ARCHIVE} answered 404" in refusal
    assert "hunter2" not in refusal
    server.faults["/run/index.html"] = [Reply(401)]
    assert "index.html answered 401" in fetch(store, tmp_path / "out", status=1)


def test_the_same_content_is_fetched_once_unless_it_is_damaged(server, store, tmp_path):
    fetch(store, tmp_path / "first")
    assert fetch(server.publish(tmp_path / "built", "/later"), tmp_path / "second") == {"file": CONTENT}
    assert not server.asked_for("/later/a_lib_generic.tar.zst")
    (cached,) = cached_files()
    cached.write_bytes(b"damaged")
    assert fetch(store, tmp_path / "third") == {"file": CONTENT}


def test_the_cache_keeps_what_was_used_last(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCCL_CACHE_SIZE", "250K")
    generator = random.Random(6)
    archives = [
        write_archive(tmp_path / f"built/{n}_lib_generic.tar.zst", {f"p/{n}": generator.randbytes(100_000)})
        for n in "abcd"
    ]
    store = server.publish(tmp_path / "built")
    for name in "abac":
        fetch(store, tmp_path / "out", f"^{name}")
        time.sleep(0.02)
    assert {path.name for path in cached_files()} == {checksum_file(archives[i]).read_text().strip() for i in (0, 2)}
    monkeypatch.setenv("ANYCCL_CACHE_SIZE", "0")
    assert sorted(fetch(store, tmp_path / "all")) == list("abcd")
    assert cached_files() == []


def test_a_second_process_waits_and_takes_over_after_a_kill(server, store, tmp_path):
    stall = threading.Event()
    server.faults[ARCHIVE] = [cut(100_000, stall)]
    with start_fetch(store, tmp_path / "killed") as first:
        wait_until(lambda: [path.stat().st_size for path in cached_files()] == [100_000])
        others = [start_fetch(store, tmp_path / str(i)) for i in range(3)]
        assert all("waiting for another download" in other.stderr.readline() for other in others)
        first.kill()
    for i, other in enumerate(others):
        other.communicate()
        assert (other.returncode, read_tree(tmp_path / str(i))) == (0, {"file": CONTENT})
    stall.set()
    assert ranges(server) == [None, "bytes=100000-"]
    assert len(cached_files()) == 1


def test_a_bar_on_a_terminal_only(server, store, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("ANYCCL_RETRY_WAIT", "0.2")
    del server.files[ARCHIVE + ".sha256sum"]
    server.faults[ARCHIVE] = [cut(100_000)] * 4
    assert "\x1b" not in start_fetch(store, tmp_path / "out").communicate()[1]
    server.faults[ARCHIVE] = [cut(100_000)] * 2
    ours, theirs = pty.openpty()
    start_fetch(store, tmp_path / "out", theirs).wait()
    assert b"\r[#######" in os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)


def listing(keys, token=None):
    items = "".join(f"<Contents><Size>{size}</Size><Key>{key}</Key></Contents>" for key, size in keys.items())
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>" if token else ""
    return Reply(200, f"<ListBucketResult>{more}{items}</ListBucketResult>".encode())


def test_faults_of_s3(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session")
    (archive,) = write_build(tmp_path / "built", "a_lib_generic")
    server.publish(tmp_path / "built", "/bucket/1")
    server.faults["/bucket/1/a_lib_generic.tar.zst.sha256sum"] = [Reply(403)]
    server.faults["/bucket/"] = [
        Reply(301, headers={"x-amz-bucket-region": "eu-north-1"}),
        Reply(200, b"<ListBucketResult><Contents>"),
        Reply(503),
        listing({}, "a+b/c="),
        listing({f"1/{archive.name}": archive.stat().st_size, "1/../b_lib_generic.tar.zst": 1}),
        *[listing({}, "again")] * 2,
    ]
    assert list(fetch("s3://bucket/1", tmp_path / "out")) == ["a_lib_generic"]
    last = server.asked_for("/bucket/")[-1]
    assert last.query["continuation-token"] == "a+b/c="
    assert "/eu-north-1/s3/" in last.headers["Authorization"]
    assert "x-amz-security-token" in last.headers["Authorization"]
    assert "does not go on to its end" in fetch("s3://bucket/1", tmp_path / "out", status=1)
