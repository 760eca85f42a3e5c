"""Git repositories for tests."""

import os
import subprocess

from toolchain import run

START = 1_767_600_000  # 2026-01-05.


def git(folder, *arguments, **options):
    return run("git", "-C", folder, *arguments, **options).stdout.strip()


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self._count = 0
        folder.mkdir(parents=True)
        git(folder, "init", "--quiet", "--initial-branch=main")

    def git(self, *arguments, **options):
        return git(self.folder, *arguments, **options)

    def commits(self, changes, branch="main", parents=None, subject="Change {}"):
        """One commit for each dictionary of paths and contents. A content may be a mode and its bytes, and None
        removes the path. The checkout is left alone."""
        tip = self.git("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", status=None)
        parents = parents or ([tip] if tip else [])
        script = b""
        for index, files in enumerate(changes):
            self._count += 1
            message = os.fsencode(subject.replace("{}", str(self._count)))
            script += f"commit refs/heads/{branch}\nmark :{index + 1}\n".encode()
            script += f"committer Tester <tester@example.test> {START + 600 * self._count} +0000\n".encode()
            script += b"data %d\n%s\n" % (len(message), message)
            for position, parent in enumerate(parents if index == 0 else []):
                script += f"{'merge' if position else 'from'} {parent}\n".encode()
            script += b"".join(self._change(path, content) for path, content in files.items())
            script += f"\nget-mark :{index + 1}\n".encode()
        command = ["git", "-C", self.folder, "fast-import", "--quiet", "--force"]
        return subprocess.run(command, input=script, capture_output=True, check=True).stdout.decode().split()

    @staticmethod
    def _change(path, content):
        quoted = b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
        if content is None:
            return b"D %s\n" % quoted
        mode, data = content if isinstance(content, tuple) else ("100644", content)
        data = data.encode() if isinstance(data, str) else data
        if mode == "160000":
            return b"M 160000 %s %s\n" % (data, quoted)
        return b"M %s inline %s\ndata %d\n%s\n" % (mode.encode(), quoted, len(data), data)

    def commit(self, files, **options):
        return self.commits([files], **options)[0]

    def line(self, count, first=0, **options):
        """Each commit has its number in the file `number`."""
        return self.commits([{"number": f"{first + index}\n"} for index in range(count)], **options)

    def check_out(self):
        self.git("reset", "--quiet", "--hard")


def submodule(path, url, commit):
    return {".gitmodules": f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n', path: ("160000", commit)}
