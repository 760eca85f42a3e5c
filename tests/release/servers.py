"""Servers on loopback: a real MinIO, and a mock for GitHub and for faults."""

import contextlib
import hashlib
import http.client
import http.server
import itertools
import json
import os
import socket
import subprocess
import threading
import time
import urllib.parse
from dataclasses import dataclass, field
from pathlib import Path

from toolchain import run


class Minio:
    USER, PASSWORD = "tester", "not/a+real:secret"

    def __init__(self, program, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"http://{address}"
        self._numbers = itertools.count()
        self._buckets = set()
        settings = {
            "MINIO_ROOT_USER": self.USER,
            "MINIO_ROOT_PASSWORD": self.PASSWORD,
            "MINIO_SITE_REGION": "us-east-2",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
        }
        command = [program, "server", "--quiet", "--address", address, folder / "data"]
        self._process = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL)

    def __enter__(self):
        deadline = time.monotonic() + 60
        while self.curl("", status=None).returncode != 0:
            if time.monotonic() > deadline or self._process.poll() is not None:
                self.__exit__()
                raise RuntimeError("MinIO did not start")
            time.sleep(0.1)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def curl(self, path, *flags, status=0):
        signed = ["--aws-sigv4", "aws:amz:us-east-2:s3", "--user", f"{self.USER}:{self.PASSWORD}"]
        signed += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        return run(
            "curl", "-sS", "--noproxy", "*", "--fail-with-body", *signed, *flags, f"{self.url}/{path}", status=status
        )

    def bucket(self, *anonymous_actions, name=None):
        name = name or f"bucket-{next(self._numbers)}"
        if name not in self._buckets:
            self.curl(name, "-X", "PUT")
        self._buckets.add(name)
        resources = {
            action: f"arn:aws:s3:::{name}{'' if action == 'ListBucket' else '/*'}" for action in anonymous_actions
        }
        statements = [
            {
                "Effect": "Allow",
                "Principal": {"AWS": ["*"]},
                "Action": [f"s3:{action}"],
                "Resource": [resources[action]],
            }
            for action in anonymous_actions
        ]
        if statements:
            policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
            self.curl(f"{name}?policy=", "-X", "PUT", "--data-binary", policy)
        return name

    def upload(self, bucket, folder):
        """Uploads anonymously, because signing each request with curl is slow. Returns the bucket."""
        policy = self.curl(f"{bucket}?policy=", status=None)
        self.bucket("PutObject", name=bucket)
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"))
        with contextlib.closing(connection):
            for path in filter(Path.is_file, folder.rglob("*")):
                connection.request(
                    "PUT", urllib.parse.quote(f"/{bucket}/{path.relative_to(folder)}"), path.read_bytes()
                )
                reply = connection.getresponse()
                assert (reply.status, reply.read()) == (200, b"")
        restore = ["-X", "PUT", "--data-binary", policy.stdout] if policy.returncode == 0 else ["-X", "DELETE"]
        self.curl(f"{bucket}?policy=", *restore)
        return bucket


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None  # The connection ends after this many bytes of the body.
    stall: threading.Event | None = None  # Before it ends, the server waits for this event.


@dataclass
class Asked:
    path: str
    query: dict
    headers: dict
    method: str


class QuietHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass


class LoopbackServer:
    def __init__(self, handler):
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class MockServer(LoopbackServer):
    """Serves `files`, with ranges. A path's `faults` come first, one for each request: a reply, or a function that
    takes the request and the right reply."""

    def __init__(self):
        self.files, self.faults, self.requests = {}, {}, []
        mock = self

        class Handler(QuietHandler):
            def do_GET(self):
                url = urllib.parse.urlsplit(self.path)
                query = dict(urllib.parse.parse_qsl(url.query))
                reply = mock.answer(Asked(urllib.parse.unquote_plus(url.path), query, dict(self.headers), self.command))
                with contextlib.suppress(ConnectionError):
                    self.send_response(reply.status)
                    for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(reply.body[: reply.cut_at] if self.command == "GET" else b"")
                if reply.stall:
                    reply.stall.wait(60)
                self.close_connection = reply.cut_at is not None

            def do_HEAD(self):
                self.do_GET()

        super().__init__(Handler)

    def answer(self, asked):
        self.requests.append(asked)
        reply = self._right_reply(asked)
        if not self.faults.get(asked.path):
            return reply
        fault = self.faults[asked.path].pop(0)
        return fault(asked, reply) if callable(fault) else fault

    def _right_reply(self, asked):
        content = self.files.get(asked.path)
        if content is None:
            return Reply(404)
        if callable(content):
            return content(asked)
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'}
        if "Range" not in asked.headers:
            return Reply(200, content, headers)
        start = int(asked.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        if start >= len(content):
            return Reply(416)
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return Reply(206, content[start:], headers)

    def publish(self, folder, prefix="/run", index="index.html"):
        names = sorted(path.name for path in folder.iterdir())
        self.files |= {f"{prefix}/{name}": (folder / name).read_bytes() for name in names}
        rows = "".join(f'<tr><td><a class=file href="{urllib.parse.quote(name)}">{name}</a><td>1 MB' for name in names)
        self.files[f"{prefix}/{index}"] = f'<table><a href="logs/a_b_generic.tar.zst">logs</a>{rows}</table>'.encode()
        return self.url + prefix

    def publish_tree(self, root):
        """Serves the folder's files, with an index page for each folder as web servers make them."""
        for path in root.rglob("*"):
            name = f"/{path.relative_to(root)}"
            if path.is_file():
                self.files[name] = path.read_bytes()
                continue
            links = [
                "../",
                "?C=N",
                "/",
                *(urllib.parse.quote(each.name) + "/" * each.is_dir() for each in path.iterdir()),
            ]
            self.files[name + "/"] = "".join(f'<a href="{link}">x</a>' for link in links).encode()
        return self.url

    def asked_for(self, path):
        return [asked for asked in self.requests if asked.path == path]


class Relay(LoopbackServer):
    """Stands between the command and a server. `step` gets each request and a function that passes it on, and returns
    the reply. The Host header is kept, so a signature stays valid."""

    def __init__(self, url):
        self.step, self.requests = (lambda _, forward: forward()), []
        relay = self

        class Handler(QuietHandler):
            def forward(self, body):
                headers = {name: value for name, value in self.headers.items() if name != "Expect"}
                with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
                    connection.request(self.command, self.path, body, headers)
                    reply = connection.getresponse()
                    kept = {name: value for name, value in reply.getheaders() if name != "Transfer-Encoding"}
                    return Reply(reply.status, reply.read(), kept)

            def handle(self):
                with contextlib.suppress(ConnectionError):
                    super().handle()

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                target = urllib.parse.urlsplit(self.path)
                query = dict(urllib.parse.parse_qsl(target.query, keep_blank_values=True))
                asked = Asked(urllib.parse.unquote(target.path), query, dict(self.headers), self.command)
                relay.requests.append(asked)
                reply = relay.step(asked, lambda: self.forward(body))
                self.send_response_only(reply.status)
                for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(reply.body)

            do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

        super().__init__(Handler)


def s3_error(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>on purpose</Message></Error>".encode())


def is_gone(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
