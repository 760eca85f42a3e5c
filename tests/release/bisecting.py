"""A line of commits with a build of each, for the tests of anyccl bisect."""

import json
import subprocess

from archives import Program, write_archive, write_tree
from histories import Repository
from toolchain import BUILD, anyccl

# The runs that repeat the two sides of a change.
CONFIRMING = 2


def tool(number):
    """A build's program, which tells which build it is."""
    return Program(f"#!/bin/sh\necho {number}\n".encode())


def write_artifact(folder, stem, files, **options):
    return write_archive(folder / f"{stem}.tar.zst", {f"p/{name}": data for name, data in files.items()}, **options)


class Case:
    def __init__(self, folder, count):
        self.folder = folder
        self.repository = Repository(folder / "clone")
        self.commits = self.repository.line(count + 1)
        self.store = folder / "store"
        self.flags = ["--repo", self.repository.folder, "--good", self.commits[0], "--bad", self.commits[-1]]
        self.flags += ["--store", self.store / "{commit}"]

    def trees(self, without=()):
        for number, commit in enumerate(self.commits):
            if number not in without:
                write_tree(self.store / commit, {"bin/tool": tool(number)})
        return self

    def archives(self):
        for number, commit in enumerate(self.commits):
            write_artifact(self.store / commit, "tool_run_generic", {"bin/tool": tool(number)})
            write_artifact(self.store / commit, "data_lib_generic", {"lib/data": b"the same in all"})
        return self

    def serve(self, server):
        for commit in self.commits:
            server.publish(self.store / commit, f"/{commit}")
        self.flags[-1] = server.url + "/{commit}"
        return self

    def test(self, script):
        """The script has its build's number in $n."""
        return ["--", "sh", "-c", f"n=$(tool); echo $n >> '{self.folder}/tested'; {script}"]

    def tested(self):
        path = self.folder / "tested"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def bisect(self, *arguments, **options):
        return anyccl("bisect", *arguments, cwd=self.folder, **options)

    def run(self, script, *flags, status=0):
        return json.loads(self.bisect("run", *self.flags, *flags, "--json", *self.test(script), status=status).stdout)

    def start(self, script, *flags):
        command = [BUILD / "bin/anyccl", "bisect", "run", *self.flags, *flags, *self.test(script)]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def numbers(self, commits):
        return [self.commits.index(commit) for commit in commits]

    def gaps(self, report):
        return {self.commits.index(gap["commit"]): gap["kind"] for gap in report["gaps"]}
