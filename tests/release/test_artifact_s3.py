"""Pushes to a real MinIO that fail, race or are killed, and the keys with which they are signed."""

import hashlib
import itertools
import json
import os
import random
import re
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from archives import Program, read_tree, write_tree
from faults import TOPOLOGY, archive_of, is_sampled
from servers import Minio, Relay, s3_error, wait_until
from toolchain import BUILD, FULL, anyccl


class Bucket:
    """A public bucket. Each call of `new_store` gives an empty place in it."""

    def __init__(self, minio, folder):
        self.name, self.folder, self._numbers = minio.bucket("GetObject", "ListBucket"), folder, itertools.count()
        self.minio, self.url = minio, f"{minio.url}/{self.name}"

    def new_store(self, *archives):
        self.prefix = f"{next(self._numbers)}/"
        self.store = f"s3://{self.name}/{self.prefix}"
        for archive in archives:
            anyccl(*self.push(archive))

    def push(self, archive, *flags):
        return ["artifact", "push", archive, "--store", self.store, *flags]

    def files(self):
        def get(path):
            with urllib.request.urlopen(self.url + path) as reply:
                return reply.read()

        keys = re.findall("<Key>(.*?)</Key>", get(f"?list-type=2&prefix={self.prefix}").decode())
        return {key.removeprefix(self.prefix): get(f"/{key}") for key in keys}

    def open_uploads(self):
        # MinIO lists a bucket's own uploads only for the whole name of an object.
        prefix = urllib.parse.quote(self.prefix, safe="")
        listings = self.minio.curl(f"{self.name}?prefix={prefix}a_lib_generic.tar.{{zst,xz}}&uploads=").stdout
        return re.findall("<Key>(.*?)</Key>", listings)

    def verified_content(self):
        """Returns None if the store has no artifact. Every checksum file in it must be right."""
        files = self.files()
        archives = [name for name in files if name.endswith((".zst", ".xz"))]
        for name in archives:
            digest = f"{hashlib.sha256(files[name]).hexdigest()}\n".encode()
            assert files.get(name + ".sha256sum", digest) == digest
        if not archives:
            return None
        assert (
            "warning" not in anyccl("artifact", "fetch", "--store", self.store, "--flatten", "-o", self.folder).stderr
        )
        return (self.folder / "file").read_bytes()


@pytest.fixture
def bucket(minio, tmp_path):
    return Bucket(minio, tmp_path / "fetched")


@pytest.fixture
def relay(minio):
    with Relay(minio.url) as running:
        yield running


def start(relay, arguments, **variables):
    environment = os.environ | {"AWS_ENDPOINT_URL": relay.url, "ANYCCL_RETRY_WAIT": "0"} | variables
    return subprocess.Popen([BUILD / "bin/anyccl", *arguments], env=environment, stdout=subprocess.DEVNULL)


def is_change(asked):
    """The renewals of a lock do not count, since their number depends on the time taken."""
    return asked.method not in ("GET", "HEAD") and not (asked.method == "PUT" and "If-Match" in asked.headers)


def as_amazon(minio, step):
    """Adds Amazon's conditional deletes to a relay's step. MinIO ignores If-Match on a DELETE."""

    def forward_if_met(asked, forward):
        if asked.method != "DELETE" or "If-Match" not in asked.headers:
            return forward()
        try:
            with urllib.request.urlopen(minio.url + asked.path) as reply:
                tag = reply.headers["ETag"]
        except urllib.error.HTTPError:
            return s3_error(404, "NoSuchKey")
        return forward() if tag == asked.headers["If-Match"] else s3_error(412, "PreconditionFailed")

    return lambda asked, forward: step(asked, lambda: forward_if_met(asked, forward))


class Fault:
    """Strikes at the request that would make the change of this number, which counts from 0."""

    def __init__(self, kind, number):
        self.kind, self.changes_left, self.has_struck = kind, number, False
        self.started, self.may_go_on = threading.Event(), threading.Event()

    def run(self, relay, arguments, **variables):
        relay.step = self.step
        self.process = start(relay, arguments, **variables)
        self.started.set()
        return self.process

    def step(self, asked, forward):
        self.changes_left -= is_change(asked)
        if self.changes_left >= 0:
            return forward()
        is_first, self.has_struck = not self.has_struck, True
        if self.kind == "kill":
            self.started.wait()
            self.process.kill()
            return s3_error(500, "InternalError")
        if self.kind == "full" and asked.method in ("PUT", "POST"):
            return s3_error(507, "XMinioStorageFull")
        if self.kind == "stall":
            self.may_go_on.wait(60)
        reply = forward()
        return s3_error(500, "InternalError") if self.kind == "lost answer" and is_first else reply


def count_changes(relay, arguments):
    assert start(relay, arguments).wait() == 0
    return sum(map(is_change, relay.requests))


@pytest.mark.parametrize("kind", ["kill", "full", "lost answer"])
@pytest.mark.parametrize(("old", "new"), [(None, "zst"), ("zst", "zst"), ("zst", "xz"), ("xz", "zst")])
def test_a_fault_at_any_request_leaves_the_old_artifact_or_the_new(bucket, relay, tmp_path, kind, old, new):
    before = [archive_of(tmp_path / "old", b"old", old)] if old else []
    archive, flags = archive_of(tmp_path / "new", b"new", new), ["--overwrite"] * bool(old)
    bucket.new_store(*before)
    for number in range(count_changes(relay, bucket.push(archive, *flags))):
        if not is_sampled(number, one_in=3):
            continue
        bucket.new_store(*before)
        fault = Fault(kind, number)
        status = fault.run(relay, bucket.push(archive, *flags)).wait()
        assert fault.has_struck
        assert bucket.verified_content() in ([b"new"] if status == 0 else [b"new", b"old" if old else None]), number
        anyccl(*bucket.push(archive, *flags))
        assert bucket.files() == read_tree(archive.parent), number
        # The id of an upload is unknown if the answer to its start was lost.
        assert kind == "lost answer" or bucket.open_uploads() == [], number


IMPATIENT = {"ANYCCL_S3_LOCK_TIMEOUT": "1"}


@pytest.mark.parametrize("slow_extension", ["zst", "xz"])
@pytest.mark.parametrize("fast_extension", ["zst", "xz"])
def test_a_push_that_stalls_until_another_takes_over(bucket, relay, tmp_path, slow_extension, fast_extension):
    old = archive_of(tmp_path / "old", b"old")
    slow = archive_of(tmp_path / "slow", b"slow", slow_extension)
    fast = archive_of(tmp_path / "fast", b"fast", fast_extension)
    bucket.new_store(old)
    for number in range(count_changes(relay, bucket.push(slow, "--overwrite"))):
        if not is_sampled(number, one_in=8):
            continue
        bucket.new_store(old)
        fault = Fault("stall", number)
        process = fault.run(relay, bucket.push(slow, "--overwrite"), **IMPATIENT)
        # On a busy machine either push may outlast its own lock, and then gives up.
        wait_until(lambda fault=fault: fault.has_struck or fault.process.poll() is not None)
        second = anyccl(*bucket.push(fast, "--overwrite"), status=None, env=os.environ | IMPATIENT)
        assert second.returncode == 0 or "push it again" in second.stderr
        fault.may_go_on.set()
        possible = [slow, fast] if 0 in (process.wait(), second.returncode) else [slow, fast, old]
        assert bucket.files() in [read_tree(archive.parent) for archive in possible], number


class LateRequest:
    """Holds back a push's request for one file, and all that follow it, until another push has taken over."""

    def __init__(self, method, suffix):
        self.method, self.suffix = method, suffix
        self.is_held, self.may_go_on, self.has_arrived = (threading.Event() for _ in range(3))

    def step(self, asked, forward):
        is_the_one = asked.method == self.method and asked.path.endswith(self.suffix) and not self.is_held.is_set()
        if is_the_one:
            self.is_held.set()
        if self.is_held.is_set():
            self.may_go_on.wait(60)
        reply = forward()
        if is_the_one:
            self.has_arrived.set()
        return reply

    def overtake(self, relay, slow_push, fast_push):
        """Returns the slow push's process, which waits for `may_go_on`."""
        process = start(relay, slow_push, **IMPATIENT)
        wait_until(lambda: self.is_held.is_set() or process.poll() is not None)
        second = anyccl(*fast_push, status=None, env=os.environ | IMPATIENT)
        if not self.is_held.is_set() or "held up for so long" in second.stderr:
            process.kill()
            self.may_go_on.set()
            pytest.skip("the machine is too busy to keep a lock of one second")
        assert second.returncode == 0, second.stderr
        return process


@pytest.mark.parametrize("removed", [".zst", ".zst.sha256sum"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_late_removal_spares_the_successor_on_amazon(bucket, relay, tmp_path, removed, is_killed):
    old, fast = (archive_of(tmp_path / name, name.encode()) for name in ("old", "fast"))
    slow = archive_of(tmp_path / "slow", b"slow", "xz")
    bucket.new_store(old)
    late = LateRequest("DELETE", removed)
    relay.step = as_amazon(bucket.minio, late.step)
    process = late.overtake(relay, bucket.push(slow, "--overwrite"), bucket.push(fast, "--overwrite"))
    if is_killed:
        process.kill()
        process.wait()
    late.may_go_on.set()
    assert late.has_arrived.wait(60)
    process.wait()
    files = bucket.files()
    if is_killed:
        files.pop("a_lib_generic.lock", None)
    assert files == read_tree(fast.parent)


@pytest.mark.parametrize(("removed", "winner"), [(".zst", "slow"), (".zst.sha256sum", "fast")])
def test_a_late_removal_is_mended_on_minio(bucket, relay, tmp_path, removed, winner):
    old, fast = (archive_of(tmp_path / name, name.encode()) for name in ("old", "fast"))
    slow = archive_of(tmp_path / "slow", b"slow", "xz")
    bucket.new_store(old)
    late = LateRequest("DELETE", removed)
    relay.step = late.step
    process = late.overtake(relay, bucket.push(slow, "--overwrite"), bucket.push(fast, "--overwrite"))
    late.may_go_on.set()
    assert process.wait() == 0
    assert bucket.files() == read_tree(tmp_path / winner)


@pytest.mark.parametrize(("late_extension", "extension"), [("zst", "xz"), ("xz", "zst")])
def test_a_late_archive_gives_way_without_overwrite(bucket, relay, tmp_path, late_extension, extension):
    slow, fast = archive_of(tmp_path / "slow", b"slow", late_extension), archive_of(tmp_path / "fast", b"", extension)
    bucket.new_store()
    late = LateRequest("PUT", late_extension)
    relay.step = late.step
    process = late.overtake(relay, bucket.push(slow), bucket.push(fast))
    late.may_go_on.set()
    assert process.wait() == 1
    assert bucket.files() == read_tree(fast.parent)


def test_a_removal_without_an_answer_may_still_be_carried_out(bucket, relay, tmp_path):
    postponed = []

    def step(asked, forward):
        if asked.method != "DELETE" or not asked.path.endswith(".zst"):
            return forward()
        postponed.append(asked.path)
        return s3_error(504, "GatewayTimeout")

    relay.step = step
    bucket.new_store(archive_of(tmp_path / "old", b"old"))
    assert start(relay, bucket.push(archive_of(tmp_path / "new", b"new", "xz"), "--overwrite")).wait() == 1
    assert bucket.verified_content() == b"old"
    bucket.minio.curl(postponed[0].removeprefix("/"), "--request", "DELETE")
    assert bucket.verified_content() == b"new"


@pytest.mark.parametrize("refusal", [None, (501, "NotImplemented"), (403, "AccessDenied")])
def test_a_change_of_compression_whose_removals_are_repeated(bucket, relay, tmp_path, refusal):
    """The first answer to each removal is lost, and the server may refuse any removal that has a condition."""
    seen = set()

    def step(asked, forward):
        if asked.method != "DELETE":
            return forward()
        if refusal and "If-Match" in asked.headers:
            return s3_error(*refusal)
        reply, is_first = forward(), asked.path not in seen
        seen.add(asked.path)
        return s3_error(500, "InternalError") if is_first else reply

    relay.step = as_amazon(bucket.minio, step)
    archive = archive_of(tmp_path / "new", b"new", "xz")
    bucket.new_store(archive_of(tmp_path / "old", b"old"))
    assert start(relay, bucket.push(archive, "--overwrite")).wait() == 0
    assert bucket.files() == read_tree(archive.parent)


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_pushes_that_race_leave_one_archive_with_its_own_checksum(bucket, tmp_path, flags):
    archives = [archive_of(tmp_path / str(i), bytes([i]), ["zst", "xz"][i % 2]) for i in range(4)]
    for _ in range(20 if FULL else 2):
        bucket.new_store()
        with ThreadPoolExecutor(len(archives)) as pool:
            results = list(pool.map(lambda archive: anyccl(*bucket.push(archive, *flags), status=None), archives))
        winners = [archive for archive, result in zip(archives, results, strict=True) if result.returncode == 0]
        assert len(winners) == (len(archives) if flags else 1)
        assert bucket.files() in [read_tree(winner.parent) for winner in winners]


def test_a_role_that_may_not_delete(bucket, relay, tmp_path):
    relay.step = lambda asked, forward: s3_error(403, "AccessDenied") if asked.method == "DELETE" else forward()
    bucket.new_store()
    for content in (b"first", b"second", b"third"):
        assert start(relay, bucket.push(archive_of(tmp_path, content), "--overwrite")).wait() == 0
        assert bucket.verified_content() == content


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_server_makes_a_copy(bucket, relay, tmp_path, is_replaced):
    """If the source is replaced just before, the copy must not get the checksum that was read earlier."""
    first, second = (archive_of(tmp_path / name, name.encode()) for name in ("first", "second"))
    bucket.new_store(first)
    source = bucket.store.replace("/0/", "/{run}")
    replacement = bucket.push(second, "--overwrite")

    def step(asked, forward):
        if is_replaced and "x-amz-copy-source" in asked.headers:
            anyccl(*replacement)
        return forward()

    relay.step = step
    bucket.new_store()
    write_tree(tmp_path, {"BUILD_TOPOLOGY.toml": TOPOLOGY})
    copy = ["artifact", "copy", "--topology", tmp_path, "--stage=s", "--store", source, "--source-run-id=0"]
    assert start(relay, [*copy, "--run-id=1"]).wait() == 0
    assert bucket.files() == read_tree((second if is_replaced else first).parent)
    assert is_replaced == any(asked.method == "GET" and asked.path.endswith(".zst") for asked in relay.requests)


@pytest.mark.parametrize("status", [409, 200])
def test_an_upload_in_parts_starts_again_after_a_conflict(bucket, relay, tmp_path, status):
    """Amazon's reference for CompleteMultipartUpload says that an upload cannot be completed after this conflict."""
    completions = []

    def step(asked, forward):
        if asked.method == "POST" and "uploadId" in asked.query:
            completions.append(asked.query["uploadId"])
            if completions[-1] == completions[0]:
                return s3_error(status, "ConditionalRequestConflict")
        return forward()

    relay.step = step
    archive = archive_of(tmp_path / "new", random.Random(4).randbytes(6 << 20))
    bucket.new_store()
    assert start(relay, bucket.push(archive), ANYCCL_S3_PART_SIZE="5M").wait() == 0
    parts = [
        (asked.query["uploadId"], asked.query["partNumber"]) for asked in relay.requests if "partNumber" in asked.query
    ]
    assert len(set(completions)) == 2
    assert parts == list(itertools.product(completions, "12"))
    assert (bucket.files(), bucket.open_uploads()) == (read_tree(archive.parent), [])


KEY = {"Version": 1, "AccessKeyId": Minio.USER, "SecretAccessKey": Minio.PASSWORD}
# These answer as versions 2.36 and 1.45 of the real program do.
FAILURE = 'echo "aws: [ERROR]: {}Unable to retrieve credentials: {}" >&2; exit 253'
NO_KEY = FAILURE.format("An error occurred (Configuration): ", "no credentials found")
NO_PROFILE = FAILURE.format("", "The config profile ($AWS_PROFILE) could not be found")
VERSION_1 = f"""case "$2 $3" in
    "get aws_access_key_id") echo '{Minio.USER}' ;;
    "get aws_secret_access_key") echo '{Minio.PASSWORD}' ;;
    get*) exit 1 ;;
    *) echo 'aws: error: argument subcommand: Invalid choice, valid choices are:' >&2; exit 2 ;;
    esac"""


def exporting(**more):
    return f"[ $2 = export-credentials ] && echo '{json.dumps(KEY | more)}'"


@pytest.fixture
def aws(minio, tmp_path, monkeypatch):
    """Gives a function that installs a script as the `aws` program, and returns the log of its calls."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def install(script):
        program = Program(f'#!/bin/sh\necho "$*" >> {tmp_path}/calls\n{script}\n'.encode())
        return write_tree(tmp_path, {"bin/aws": program, "calls": b""}) / "calls"

    return install


@pytest.mark.parametrize("profile", [None, "ci"])
@pytest.mark.parametrize("script", [exporting(), VERSION_1], ids=["version 2", "version 1"])
def test_the_key_of_a_profile_or_a_role(minio, aws, tmp_path, monkeypatch, script, profile):
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    calls, store = aws(script), f"s3://{minio.bucket()}/1"
    anyccl("artifact", "push", archive_of(tmp_path, b"private"), "--store", store)
    anyccl("artifact", "fetch", "--store", store, "--flatten", "-o", tmp_path / "out")
    assert read_tree(tmp_path / "out") == {"file": b"private"}
    assert calls.read_text().count("configure export-credentials --format process") == 2


@pytest.mark.parametrize(("expiration", "is_renewed"), [("2001", True), ("2999", False)])
def test_a_key_is_renewed_when_it_expires(bucket, aws, tmp_path, expiration, is_renewed):
    calls = aws(exporting(Expiration=f"{expiration}-01-01T00:00:00+00:00"))
    bucket.new_store(archive_of(tmp_path, b""))
    assert (len(calls.read_text().splitlines()) > 1) == is_renewed


def test_a_public_bucket_is_read_without_asking_for_a_key(bucket, aws, tmp_path):
    aws(exporting())
    bucket.new_store(archive_of(tmp_path, b"public"))
    calls = aws(NO_KEY)
    assert (bucket.verified_content(), calls.read_text()) == (b"public", "")


def test_without_a_key(bucket, aws, tmp_path, monkeypatch):
    bucket.new_store()
    push = bucket.push(archive_of(tmp_path, b""))
    aws(NO_KEY)
    assert anyccl(*push, status=1).stderr.endswith("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE\n")
    monkeypatch.setenv("AWS_PROFILE", "typo")
    aws(NO_PROFILE)
    assert "The config profile (typo) could not be found" in anyccl(*push, status=1).stderr
    aws("echo 'a secret, but no JSON'")
    assert anyccl(*push, status=1).stderr == "anyccl: aws configure export-credentials printed no key\n"
    monkeypatch.setenv("PATH", "/none")
    assert "that takes the aws program" in anyccl(*push, status=1).stderr
