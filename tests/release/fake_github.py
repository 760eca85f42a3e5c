"""GitHub's REST API, with the pages, limits, redirects and expiry that its documents describe."""

import hashlib
import json
import re
import time
import urllib.parse

from histories import START
from servers import MockServer, Reply


def date(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class FakeGitHub(MockServer):
    TOKEN = "ghp_not-a-real-token"

    def __init__(self, blobs):
        super().__init__()
        self.blobs = blobs  # The other host, which artifacts redirect to.
        self.commits, self.runs, self.artifacts, self.pins = {}, [], {}, {}
        self.anonymous_left = 60

    def add_commits(self, hashes, parent=None):
        for sha in hashes:
            details = {
                "message": f"Change {len(self.commits)}\n\nIts body.",
                "author": {"name": "Tester"},
                "committer": {"date": date(START + 600 * len(self.commits))},
            }
            self.commits[sha] = {"sha": sha, "commit": details, "parents": [{"sha": parent}] if parent else []}
            parent = sha
        return hashes

    def add_run(self, repository, sha, number=None, event="push", workflow="ci.yml", delay=60, **more):
        number = number or (1 << 34) + len(self.runs)
        names = {"repository": {"full_name": repository}, "head_repository": {"full_name": repository}}
        created = date(START + 600 * list(self.commits).index(sha) + delay)
        run = {"id": number, "head_sha": sha, "event": event, "status": "completed", "conclusion": "success"}
        run |= {"created_at": created, "path": f".github/workflows/{workflow}"}
        self.runs.append(run | names | {"html_url": f"https://example.test/runs/{number}"} | more)
        return number

    def add_artifact(self, run, name, content, state="kept"):
        """An artifact in the state "gone" is listed as usual, but cannot be downloaded."""
        self.artifacts[len(self.artifacts) + 1] = (run, name, content, state)

    def _right_reply(self, asked):
        token = asked.headers.get("Authorization")
        if token not in (None, f"Bearer {self.TOKEN}"):
            return self._json({"message": "Bad credentials"}, 401)
        self.anonymous_left -= token is None
        left = 4999 if token else self.anonymous_left
        limits = {"x-ratelimit-limit": 60, "x-ratelimit-remaining": max(left, 0)}
        limits["x-ratelimit-reset"] = int(time.time()) + 3000
        reply = self._json({"message": "API rate limit exceeded"}, 403) if left < 0 else self._route(asked)
        reply.headers |= limits
        return reply

    def _route(self, asked):
        routes = {
            r"commits": self._commits,
            r"commits/(\w+)": self._commit,
            r"compare/(\w+)\.\.\.(\w+)": self._compare,
            r"contents/(.+)": self._contents,
            r"actions/(?:workflows/(.+)/)?runs": self._runs,
            r"actions/runs/(\d+)/artifacts": self._artifacts,
            r"actions/artifacts/(\d+)/zip": self._zip,
        }
        for pattern, answer in routes.items():
            if match := re.fullmatch(r"/repos/([^/]+/[^/]+)/" + pattern, asked.path):
                return answer(asked, *match.groups())
        return Reply(404)

    @staticmethod
    def _json(value, status=200):
        return Reply(status, json.dumps(value).encode())

    def _page(self, asked, key, items, **more):
        size, page = min(int(asked.query.get("per_page", 30)), 100), int(asked.query.get("page", 1))
        reply = self._json({key: items[size * (page - 1) : size * page], **more})
        if len(items) > size * page:
            query = urllib.parse.urlencode(asked.query | {"page": page + 1})
            reply.headers["Link"] = f'<{self.url}{asked.path}?{query}>; rel="next"'
        return reply

    def _commit(self, _asked, _repository, name):
        found = [commit for sha, commit in self.commits.items() if sha.startswith(name)]
        return self._json(found[0]) if found else Reply(422)

    def _commits(self, asked, _repository):
        reached = self._ancestors(asked.query["sha"])
        listed = [commit for sha, commit in reversed(self.commits.items()) if sha in reached]
        listed = [commit for commit in listed if commit["commit"]["committer"]["date"] <= asked.query["until"]]
        return self._json(listed[: int(asked.query["per_page"])])

    def _ancestors(self, sha):
        found, left = set(), [sha]
        while left:
            if (sha := left.pop()) not in found:
                found.add(sha)
                left += [parent["sha"] for parent in self.commits[sha]["parents"]]
        return found

    def _compare(self, asked, _repository, base, head):
        if base not in self.commits or head not in self.commits:
            return Reply(404)
        new = self._ancestors(head) - self._ancestors(base)
        commits = [commit for sha, commit in self.commits.items() if sha in new]
        more = {"total_commits": len(commits), "base_commit": self.commits[base]}
        if not {"page", "per_page"} & set(asked.query):
            return self._json({"commits": commits[-250:], **more})
        return self._page(asked, "commits", commits, **more)

    def _contents(self, asked, _repository, path):
        if (asked.query["ref"], path) not in self.pins:
            return Reply(404)
        url, sha = self.pins[asked.query["ref"], path]
        return self._json({"type": "submodule", "sha": sha, "submodule_git_url": url})

    def _runs(self, asked, repository, workflow):
        first, _, last = asked.query.get("created", "0..9").partition("..")
        runs = [
            run
            for run in self.runs
            if run["repository"]["full_name"] == repository
            and run["path"].endswith(workflow or "")
            and all(asked.query.get(key, run[key]) == run[key] for key in ("head_sha", "event"))
            and first <= run["created_at"] <= last
        ]
        runs.sort(key=lambda run: run["created_at"], reverse=True)
        return self._page(asked, "workflow_runs", runs[:1000], total_count=len(runs))

    def _artifacts(self, asked, _repository, number):
        items = [
            {"id": key, "name": name, "size_in_bytes": len(content), "expired": state == "expired"}
            | {"digest": f"sha256:{hashlib.sha256(content).hexdigest()}" if key % 2 else None}
            for key, (run, name, content, state) in self.artifacts.items()
            if run == int(number)
        ]
        return self._page(asked, "artifacts", items, total_count=len(items))

    def _zip(self, asked, _repository, number):
        _, _, content, state = self.artifacts[int(number)]
        if "Authorization" not in asked.headers:
            return self._json({"message": "Requires authentication"}, 401)
        if state != "kept":
            return Reply(410)
        self.blobs.files[f"/blob/{number}"] = content
        return Reply(302, headers={"Location": f"{self.blobs.url}/blob/{number}?sig=signed"})
