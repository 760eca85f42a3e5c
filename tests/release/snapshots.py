"""A repository with a library in fbcode/comms/lib, and its snapshots inside that."""

import json
import os
import stat

from histories import Repository
from toolchain import anyccl

SOURCE = "fbcode/comms/lib"
ROOT = f"{SOURCE}/snapshots"
LINES = "".join(f"line {number}\n" for number in range(20))
IDENTITY = ["-c", "user.name=Tester", "-c", "user.email=tester@example.test"]


def contents(folder):
    """Each file as git's mode and its bytes."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                found[os.path.relpath(path, folder)] = ("120000", os.fsencode(os.readlink(path)))
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, folder)] = (f"{mode:o}", file.read())
    return found


def times(folder):
    return {str(path): path.lstat().st_mtime_ns for path in folder.rglob("*") if not path.is_dir()}


class Project(Repository):
    def __init__(self, folder):
        super().__init__(folder)
        self.root = folder / ROOT
        self.stable = self.root / "stable/lib"
        self.last_stable = self.root / "last-stable/lib"

    def change(self, files, outside=None, **options):
        return self.commit(
            {f"{SOURCE}/{path}": content for path, content in files.items()} | (outside or {}), **options
        )

    def configure(self, text="", destination="lib"):
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / "snapshot.toml").write_text(f'source = "{SOURCE}"\ndestination = "{destination}"\n{text}')

    def snapshot(self, *arguments, **options):
        return anyccl("snapshot", *arguments, "--snapshots-root", ROOT, cwd=self.folder, errors="replace", **options)

    def json(self, *arguments, **options):
        return json.loads(self.snapshot(*arguments, "--json", **options).stdout)

    def create(self, *arguments, **options):
        return self.snapshot("create", "--stage", "stable", *arguments, **options)

    def refused(self, *arguments, **options):
        """The message of a command that must fail and change nothing."""
        before = contents(self.root), times(self.root)
        message = self.snapshot(*arguments, status=1, **options).stderr
        assert (contents(self.root), times(self.root)) == before
        return message

    def commits_of_stages(self):
        return [stage["commit"] for stage in self.json("status")["stages"]]

    def drift(self, status=1):
        stages = self.json("verify", status=status)["stages"]
        return {f"{stage['stage']}/{patch['path']}": patch["kind"] for stage in stages for patch in stage["patches"]}

    def commit_snapshots(self):
        self.git("add", ROOT)
        self.git(*IDENTITY, "commit", "--quiet", "--message", "Snapshot", "--", ROOT)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
