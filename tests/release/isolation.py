"""Keeps the command away from the real credentials, caches and servers of whoever runs the tests."""

import os

import pytest

from archives import Program, write_tree
from fake_github import FakeGitHub
from servers import MockServer


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        is_setting = name.startswith(("AWS_", "GH_", "GIT_", "GITHUB_", "THEROCK_", "RELEASE_TYPE"))
        if is_setting or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANYCCL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    # The product asks the `aws` program for a key, which would look in the user's profiles and for the machine's role.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("ANYCCL_RETRY_WAIT", "0.01")


@pytest.fixture
def server():
    with MockServer() as mock:
        yield mock


@pytest.fixture
def github(server, own_environment, monkeypatch, tmp_path):
    # The product asks `gh` for a token, so a failing one hides the user's.
    programs = write_tree(tmp_path / "bin", {"gh": Program(b"#!/bin/sh\nexit 1\n")})
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    with FakeGitHub(server) as mock:
        monkeypatch.setenv("GITHUB_API_URL", mock.url)
        yield mock
