"""push and fetch, on a folder and on a real MinIO."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from archives import MANIFEST, Program, checksum_file, read_tree, write_archive, write_build, write_tree
from toolchain import ROOT, anyccl, anyccl_json, fatbin, kernel_source

pytestmark = pytest.mark.parsers

EXAMPLE = ROOT / "examples/staged/BUILD_TOPOLOGY.toml"
STEMS = ["base_lib_generic", "base_dev_generic", "rccl_lib_generic", "rccl_lib_gfx942", "rccl_test_gfx942:xnack+"]
STEMS += ["rccl_lib_gfx1100", "fft_lib_gfx94X-dcgpu"]


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "store")
    return f"s3://{request.getfixturevalue('minio').bucket()}/some place/1-linux"


def push(store, *arguments):
    return {a["name"]: a["outcome"] for a in anyccl_json("artifact", "push", "--store", store, *arguments)["archives"]}


def refusal_of(command, store, *arguments, status=1):
    return anyccl("artifact", command, "--store", store, *arguments, status=status).stderr


def fetched(store, output, *flags):
    anyccl("artifact", "fetch", "--store", store, "--flatten", "-o", output, *flags)
    return read_tree(output)


def selected(store, *flags):
    return [a["name"].split(".")[0] for a in anyccl_json("artifact", "find", "--store", store, *flags)["archives"]]


def go_anonymous(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def test_there_and_back(store, tmp_path):
    write_build(tmp_path / "built", *STEMS)
    assert set(push(store, tmp_path / "built").values()) == {"uploaded"}
    assert set(push(store, tmp_path / "built").values()) == {"already-there"}
    assert fetched(store, tmp_path / "out", "--amdgpu-targets=GFX942") == {stem: stem.encode() for stem in STEMS[:5]}
    anyccl("artifact", "fetch", "--store", store, "--amdgpu-families=all", "--no-extract", "-o", tmp_path / "archives")
    assert read_tree(tmp_path / "archives") == read_tree(tmp_path / "built")


def test_a_name_that_is_taken(store, tmp_path):
    push(store, write_archive(tmp_path / "a_lib_generic.tar.zst", {"p/file": b"one"}))
    # The archive has other bytes and another compression, but holds the same files.
    assert push(store, write_archive(tmp_path / "a_lib_generic.tar.xz", {"p/file": b"one"})) == {
        "a_lib_generic.tar.xz": "already-there"
    }
    other = write_archive(tmp_path / "a_lib_generic.tar.xz", {"p/file": b"two"})
    refusal = refusal_of("push", store, *write_build(tmp_path, "b_lib_generic"), other)
    assert "already exists with different content" in refusal
    assert "p/file differs" in refusal
    assert fetched(store, tmp_path / "before") == {"file": b"one"}
    push(store, other, "--overwrite")
    assert fetched(store, tmp_path / "after") == {"file": b"two"}


def test_of_jobs_that_race_for_a_name_one_wins(store, tmp_path):
    archives = [write_archive(tmp_path / str(i) / "a_lib_generic.tar.zst", {"p/file": bytes([i])}) for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda path: anyccl("artifact", "push", "--store", store, path, status=None), archives))
    (winner,) = (i for i, result in enumerate(results) if result.returncode == 0)
    assert sum("different content" in result.stderr for result in results) == 5
    assert fetched(store, tmp_path / "out") == {"file": bytes([winner])}


def test_selection(tmp_path):
    store = tmp_path / "store"
    write_build(store, *STEMS, "not_an_artifact_generic")
    write_archive(store / "base_lib_generic.tar.xz", {"p/older": b""})
    assert sorted(fetched(store, tmp_path / "out")) == sorted(STEMS[:3])
    assert selected(store, "--amdgpu-families=gfx94x") == sorted([*STEMS[:5], "fft_lib_gfx94X-dcgpu"])
    assert selected(store, "--amdgpu-families=gfx110X-all", "^rccl", "--exclude=generic") == ["rccl_lib_gfx1100"]
    assert selected(store, "--components=dev,test", "--exclude-artifacts=base") == ["rccl_test_gfx942:xnack+"]
    assert "nothing for gfx950 (only for gfx94X-dcgpu, gfx1100," in refusal_of(
        "find", store, "--amdgpu-families=gfx942,gfx950"
    )
    assert "nothing selected matches 'blas'" in refusal_of("find", store, "rccl", "blas")
    warning = refusal_of("find", store, "--amdgpu-families=gfx1100", status=0)
    assert warning == "anyccl: warning: fft has no GPU code for gfx1100 (only for gfx94X-dcgpu)\n"
    assert "no component 'dve'; did you mean 'dev'" in refusal_of("find", store, "--components=lib,dve")
    assert "there are no artifacts" in refusal_of("find", tmp_path / "nowhere")
    assert "not a regular expression" in refusal_of("find", store, "*", status=2)


def test_what_a_stage_takes_in_and_produces(therock, tmp_path):
    store = tmp_path / "store"
    later_stage = '[build_stages.apps]\nartifact_groups = ["apps"]\n[artifact_groups.apps]\n'
    later_stage += '[artifacts.app]\nartifact_group = "apps"\nartifact_deps = ["blas", "rccl", "core-hipinfo"]\n'
    topology = tmp_path / "topology.toml"
    topology.write_text((therock / "BUILD_TOPOLOGY.pr4450.toml").read_text() + later_stage)
    stage = ["--topology", topology, "--stage=apps"]
    inbound = anyccl("stage", "list", *stage, "--only=inbound").stdout.split()
    stems = [f"{name}_lib_generic" for name in inbound if name not in ("core-hipinfo", "base")]
    stems += ["rccl_lib_gfx942", "blas_lib_gfx942"]
    write_build(store, *stems, "fft_lib_generic")
    refusal = refusal_of("find", store, *stage, "--amdgpu-families=gfx94X-dcgpu;gfx1151")
    assert refusal.endswith(
        ": the needed artifact base is missing; the needed artifact blas is missing for gfx1151 (only for gfx942)\n"
    )
    assert selected(store, *stage, "--amdgpu-families=gfx94x", "--exclude-artifacts=base") == sorted(stems)

    stage = ["--topology", EXAMPLE, "--stage=comm-libs", store]
    assert "the stage comm-libs did not produce ring" in refusal_of("push", tmp_path / "next", *stage)
    write_tree(store / "ring_dev_generic", {MANIFEST: b"p", "p/ring.h": b""})
    assert push(tmp_path / "next", *stage) == {"ring_dev_generic.tar.zst": "uploaded"}


def test_the_folder_of_a_run(tmp_path, monkeypatch):
    archives = write_build(tmp_path, "a_lib_generic")
    assert "with --store" in anyccl("artifact", "push", *archives, "--run-id=7", status=2).stderr
    monkeypatch.setenv("GITHUB_RUN_ID", "5")
    push(tmp_path / "store/exact", *archives)
    push(tmp_path / "store/{platform}-{run}", *archives, "--platform=Windows")
    push(f"file://{tmp_path}/store", *archives, "--run-id=7")
    monkeypatch.setenv("THEROCK_LOCAL_STAGING_DIR", str(tmp_path / "store"))
    anyccl("artifact", "push", *archives)
    assert sorted(path.name for path in (tmp_path / "store").iterdir()) == ["5-linux", "7-linux", "exact", "windows-5"]
    assert "cannot stand for {run}" in anyccl("artifact", "push", *archives, "--run-id=../up", status=2).stderr


def test_checksums_in_a_folder(tmp_path):
    store = tmp_path / "store"
    (archive,) = write_build(tmp_path, "a_lib_generic")
    push(store, archive)
    checksum_file(store / archive.name).unlink()
    assert "is not verified" in refusal_of("fetch", store, "-o", tmp_path / "out", status=0)
    push(store, archive)
    write_archive(store / archive.name, {"p/other": b""}, checksum=False)
    assert "does not match its checksum" in refusal_of("fetch", store, "-o", tmp_path / "out")


@pytest.fixture(scope="module")
def shards(tools):
    """Folders as a per-arch stage leaves them. The last one's host code differs."""
    folders = []
    for target, constant in [("gfx942", 1), ("gfx1100", 1), ("gfx90a", 2)]:
        source = kernel_source("k", 20_000) + f'extern "C" int tuning() {{ return {constant}; }}'
        library = Program(tools.link([tools.hip(source, [target])], "-shared").read_bytes())
        folders.append(write_tree(tools.new_path() / f"x_lib_{target}", {MANIFEST: b"p", "p/lib/libx.so": library}))
    return folders


def test_shards_that_were_not_split(store, shards, tmp_path):
    assert "function tuning" in refusal_of("push", store, shards[0], shards[2])
    push(store, shards[0])
    push(store, shards[1])
    assert "function tuning" in refusal_of("push", store, shards[2])
    assert push(store, shards[2], "--trust-shards") == {"x_lib_gfx90a.tar.zst": "uploaded"}


def test_shards_that_were_split(store, shards, tmp_path):
    for i, shard in enumerate(shards):
        fatbin("split", shard, "-o", tmp_path / str(i))
    assert "function tuning" in refusal_of("push", store, tmp_path / "0", tmp_path / "2")
    push(store, tmp_path / "0")
    assert push(store, tmp_path / "1") == {
        "x_lib_generic.tar.zst": "same-host-code",
        "x_lib_gfx1100.tar.zst": "uploaded",
    }
    assert "function tuning" in refusal_of("push", store, tmp_path / "2")
    assert selected(store) == ["x_lib_generic", "x_lib_gfx1100", "x_lib_gfx942"]


def test_a_binary_that_only_one_shard_has(shards, tmp_path):
    renamed = write_archive(
        tmp_path / "x_lib_gfx908.tar.zst", {"p/other.so": (shards[0] / "p/lib/libx.so").read_bytes()}
    )
    assert "p/other.so is in only one" in refusal_of("push", tmp_path / "store", renamed, shards[0], shards[2])


def test_split_shards_cannot_be_undermined(shards, tmp_path):
    for i, shard in enumerate(shards):
        fatbin("split", shard, "-o", tmp_path / str(i))
    push(tmp_path / "split", tmp_path / "0")
    assert "one shard was split" in refusal_of("push", tmp_path / "split", shards[2])
    push(tmp_path / "whole", shards[2])
    assert "one shard was split" in refusal_of("push", tmp_path / "whole", tmp_path / "0")
    assert "x_lib_gfx942 stays in the store" in refusal_of("push", tmp_path / "split", tmp_path / "2", "--overwrite")
    push(tmp_path / "split", tmp_path / "1", "--overwrite")


def test_a_folder_beside_its_archive_must_agree_with_it(tmp_path):
    write_build(tmp_path / "built", "a_lib_generic")
    (tmp_path / "built/a_lib_generic").mkdir()
    assert push(tmp_path / "first", tmp_path / "built") == {"a_lib_generic.tar.zst": "uploaded"}
    write_tree(tmp_path / "built/a_lib_generic", {MANIFEST: b"p\n", "p/a_lib_generic": b"stale"})
    assert "different content" in refusal_of("push", tmp_path / "second", tmp_path / "built")


def test_a_target_neutral_artifact_of_a_per_arch_stage_is_needed_for_each_family(tmp_path):
    topology = tmp_path / "topology.toml"
    text = EXAMPLE.read_text().replace('type = "target-specific"', "", 1)
    topology.write_text(text.replace('specific"\nartifact_deps = ["base"]', 'specific"\nartifact_deps = ["scale"]'))
    write_build(tmp_path / "store", "base_lib_generic", "scale_lib_gfx950-dcgpu")
    flags = ["--topology", topology, "--stage=comm-libs", "--amdgpu-families=gfx94x"]
    assert "scale is missing for gfx94X-dcgpu" in refusal_of("find", tmp_path / "store", *flags)


def test_the_same_host_code_is_not_enough_with_gpu_code_beside_it(shards, tmp_path):
    archives = [
        write_archive(
            tmp_path / str(i) / "x_lib_generic.tar.zst", {"p/libx.so": (shard / "p/lib/libx.so").read_bytes()}
        )
        for i, shard in enumerate(shards)
    ]
    fatbin("compare", archives[0], archives[1])
    assert "has GPU code in it" in refusal_of("push", tmp_path / "store", archives[0], archives[1])


def test_more_than_a_page_of_keys_without_a_key(minio, tmp_path, monkeypatch):
    bucket = minio.bucket("GetObject", "ListBucket")
    minio.curl(f"{bucket}/1-linux/b-[0001-1100].log", "-X", "PUT", "--data-binary", "log", "--parallel")
    push(f"s3://{bucket}/1-linux", *write_build(tmp_path, "a_lib_generic", "z_lib_gfx942:xnack+"))
    push(f"s3://{bucket}/1-linux-2", *write_build(tmp_path, "other_lib_generic"))
    assert selected(f"s3://{bucket}/1-linux") == ["a_lib_generic", "z_lib_gfx942:xnack+"]
    go_anonymous(monkeypatch)
    for i, store in enumerate([f"s3://{bucket}/1-linux", f"{minio.url}/{bucket}/1-linux/"]):
        assert sorted(fetched(store, tmp_path / str(i), "--amdgpu-targets=gfx942")) == [
            "a_lib_generic",
            "z_lib_gfx942:xnack+",
        ]
    assert "cannot be written anonymously" in refusal_of(
        "push", f"s3://{bucket}/1-linux", tmp_path / "other_lib_generic.tar.zst"
    )


def test_a_bucket_that_will_not_list(minio, tmp_path, monkeypatch):
    bucket = minio.bucket("GetObject")
    for run, page in enumerate(["index-gfx94X-dcgpu.html", "index.html", "other.html"]):
        push(f"s3://{bucket}/{run}", *write_build(tmp_path, "a_lib_gfx942:xnack+"))
        minio.curl(f"{bucket}/{run}/{page}", "-X", "PUT", "--data-binary", "<A HREF='a_lib_gfx942%3Axnack%2B.tar.zst'>")
    go_anonymous(monkeypatch)
    for run in range(2):
        assert list(fetched(f"s3://{bucket}/{run}", tmp_path / str(run), "--amdgpu-families=gfx94X-dcgpu")) == [
            "a_lib_gfx942:xnack+"
        ]
    assert "403 AccessDenied" in refusal_of("find", f"s3://{bucket}/2")


def test_an_upload_in_parts(minio, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCCL_S3_PART_SIZE", "5M")
    bucket = minio.bucket()
    content = random.Random(4).randbytes(11 << 20)
    push(f"s3://{bucket}", write_archive(tmp_path / "a_lib_generic.tar.zst", {"p/file": content}))
    assert '-3"' in minio.curl(f"{bucket}/a_lib_generic.tar.zst", "--head").stdout
    assert fetched(f"s3://{bucket}", tmp_path / "out") == {"file": content}


def test_wrong_settings_for_s3(minio, monkeypatch):
    assert "NoSuchBucket" in refusal_of("find", "s3://no-such-bucket/1")
    store = f"s3://{minio.bucket()}"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    refusal = refusal_of("find", store)
    assert "SignatureDoesNotMatch" in refusal
    assert "mistyped" not in refusal
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "set both" in refusal_of("find", store)
