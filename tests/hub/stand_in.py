"""As much of the Hugging Face Hub as its real client needs, on a loopback port."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml
from huggingface_hub import constants

TOKEN = "hf_test"
_REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"


def files_of(folder, prefix=""):
    return {prefix + file.name: file.read_bytes() for file in folder.iterdir()}


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    unavailable: str = ""  # the start of the names of files that get a 503
    mirrored: bool = False  # A mirror says "404" and no more.
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)
    last_commit: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        files = self.commits.get(self.branches.get(branch), {}) | files
        self.commits[sha] = {name: content for name, content in files.items() if content is not None}
        self.branches[branch] = sha
        return sha

    def files(self, revision="main"):
        return self.commits[self.branches.get(revision, revision)]


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.refuses_commits = {}, False

    def add(self, name, files, **settings):
        self.repos[name] = Repo(**settings)
        self.repos[name].commit(files)


class Handler(BaseHTTPRequestHandler):
    endpoint = constants.ENDPOINT  # as the client knows us

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path
        for pattern, route in ROUTES.items():
            if match := re.fullmatch(pattern, path):
                return self.authorised(route, {k: unquote(v) for k, v in match.groupdict().items() if v})
        return self.fail(404, "EntryNotFound")

    do_HEAD = do_POST = do_GET

    def authorised(self, route, parts):
        signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if "repo" in parts:
            self.name = parts.pop("repo")
            self.repo = self.server.repos.get(self.name)
            if self.repo is None or (self.repo.private and not signed_in):
                return self.fail(404, "RepoNotFound")
            if self.repo.gated and not signed_in and route is Handler.download:
                return self.fail(401, "GatedRepo")
            revision = parts.pop("revision", "main")
            self.branch, self.sha = revision, self.repo.branches.get(revision, revision)
            if self.sha not in self.repo.commits:
                return self.fail(404, "RevisionNotFound")
            self.files = self.repo.files(revision)
        if route in (Handler.create, Handler.commit) and not signed_in:
            return self.fail(401, "Invalid credentials")
        return route(self, **parts)

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked.get('organization') or 'me'}/{asked['name']}"
        if name not in self.server.repos:
            self.server.add(name, {}, private=asked.get("private") or asked.get("visibility") == "private")
        self.reply({"url": f"{self.endpoint}/{name}"})

    def validate(self):
        yaml.safe_load(json.loads(self.body)["content"].split("---")[1])
        self.reply({"errors": [], "warnings": []})

    def create_branch(self, branch):
        self.repo.branches.setdefault(branch, self.sha)
        self.reply({})

    def preupload(self):
        files = json.loads(self.body)["files"]
        self.reply({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})

    def commit(self):
        if self.server.refuses_commits:
            return self.fail(403, "Storage quota exceeded")
        lines = [json.loads(line) for line in self.body.splitlines()]
        header, *changes = (line["value"] for line in lines)
        files = {f["path"]: base64.b64decode(f["content"]) if "content" in f else None for f in changes}
        sha = self.repo.commit(files, self.branch)
        self.repo.last_commit = header | {"query": urlsplit(self.path).query}
        url = f"{self.endpoint}/{self.name}"
        made = {"commitOid": sha, "commitUrl": f"{url}/commit/{sha}"}
        return self.reply(
            made | {"pullRequestUrl": f"{url}/discussions/1" if "create_pr" in self.path else None}
        )

    def info(self):
        siblings = [{"rfilename": name} for name in self.files]
        self.reply({"id": self.name, "sha": self.sha, "private": self.repo.private, "siblings": siblings})

    def tree(self, folder=""):
        if folder and not any(name.startswith(f"{folder}/") for name in self.files):
            return self.fail(404, "EntryNotFound")
        return self.reply([self.entry(name) for name in self.files if name.startswith(folder)])

    def entry(self, name):
        content = self.files[name]
        return {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}

    def download(self, name):
        if self.repo.unavailable and name.startswith(self.repo.unavailable):
            return self.fail(503, "Service unavailable")
        if name not in self.files:
            if self.repo.mirrored:
                return self.reply(b"", 404)
            return self.fail(404, "EntryNotFound", {"X-Repo-Commit": self.sha})
        return self.reply(
            self.files[name], headers={"X-Repo-Commit": self.sha, "ETag": self.entry(name)["oid"]}
        )

    def fail(self, status, code, headers=None):
        self.reply({"error": code}, status, {"X-Error-Code": code, "X-Error-Message": code} | (headers or {}))

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


_API, _REVISION = rf"/api/(?:models|datasets)/{_REPO}", r"(?P<revision>[^/]+)"
ROUTES = {
    "/api/repos/create": Handler.create,
    "/api/validate-yaml": Handler.validate,
    rf"{_API}/branch/(?P<branch>.+)": Handler.create_branch,
    rf"{_API}/preupload/{_REVISION}": Handler.preupload,
    rf"{_API}/commit/{_REVISION}": Handler.commit,
    rf"{_API}/tree/{_REVISION}(?:/(?P<folder>.*))?": Handler.tree,
    rf"{_API}(?:/revision/{_REVISION})?": Handler.info,
    rf"(?:/datasets)?/{_REPO}/resolve/{_REVISION}/(?P<name>.+)": Handler.download,
}
