"""A Hub for one model repository: enough of it to upload through LFS, and to download again."""

import base64
import hashlib
import json
import re
import time
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from loopback import Handler

TOKEN = "hf_" + "x" * 34
REPO = "team/model"


def is_large(name):
    return name.endswith((".safetensors", ".data"))


@lru_cache(32)
def oid(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Hub:
    """`faults` maps a part of a path to what its next requests get: a status, "stall", "drop" or "lose the reply"."""

    def __init__(self):
        self.branches, self.blobs, self.commits, self.pulls, self.requests = {}, {}, [], [], []
        self.private, self.faults = False, {}

    def handler(hub):
        class Requests(Handler):
            def answer(self):
                body, path = self.body(), unquote(urlsplit(self.path).path)
                hub.requests.append((self.command, path))
                fault = next((queue.pop(0) for part, queue in hub.faults.items() if part in path and queue), None)
                if isinstance(fault, int):
                    busy = b"Cannot create repo: another conflicting operation is in progress"
                    return self.reply(busy if fault == 409 else b"<html>Error</html>", fault)
                if self.command == "POST" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
                    return self.reply({"error": "Invalid credentials"}, 401)
                reply = hub.route(self, path, body) if fault in (None, "lose the reply") else None
                time.sleep(3 if fault == "stall" else 0)
                self.close_connection = bool(fault)
                return fault or self.reply(*reply)

            do_GET = do_HEAD = do_POST = do_PUT = answer

        return Requests

    def sha(self, revision):
        files = self.branches[revision]
        return hashlib.sha1(repr([(name, oid(name, files[name])) for name in sorted(files)]).encode()).hexdigest()

    def branch(self, revision):
        return next((name for name in self.branches if revision in (name, self.sha(name))), None)

    def route(self, request, path, body):
        url = f"http://{request.headers['Host']}"
        if path == "/api/repos/create":
            self.branches["main"], self.private = {}, json.loads(body).get("visibility") == "private"
            return ({"url": f"{url}/{REPO}"},)
        if path == "/api/validate-yaml":
            unknown = "license: unheard-of" in json.loads(body)["content"]
            return ({"errors": [{"message": '"license" must be one of'}]}, 400) if unknown else ({},)
        if path.startswith("/blobs/"):
            self.blobs[hashlib.sha256(body).hexdigest()] = body
            return ({},)
        if path.endswith("/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{url}/blobs/new"}}}
            return (
                {
                    "objects": [
                        item | ({} if item["oid"] in self.blobs else upload) for item in json.loads(body)["objects"]
                    ]
                },
            )
        if not self.branches:
            return {}, 404, {"X-Error-Code": "RepoNotFound"}
        if found := re.fullmatch(f"/{REPO}/resolve/(refs/pr/\\d+|[^/]+)/(.+)", path):
            branch, name = self.branch(found[1]), found[2]
            headers = {"X-Repo-Commit": self.sha(branch)}
            if (content := self.branches[branch].get(name)) is None:
                return {}, 404, headers | {"X-Error-Code": "EntryNotFound"}
            return content, 200, headers | {"ETag": f'"{oid(name, content)}"'}
        action, _, revision = path.removeprefix(f"/api/models/{REPO}").strip("/").partition("/")
        if action == "branch":
            self.branches[revision] = dict(self.branches["main"])
            return ({},)
        if action == "discussions":
            return ({"discussions": self.pulls, "count": len(self.pulls), "start": 0},)
        if action == "tree" and self.branch(revision.rpartition("/")[0]):  # the repository has no folders
            return {}, 404, {"X-Error-Code": "EntryNotFound"}
        if not (branch := self.branch(revision or "main")):
            return {}, 404, {"X-Error-Code": "RevisionNotFound"}
        if action == "commit":
            return (self.commit(branch, body, "create_pr" in request.path, url),)
        files = self.branches[branch]
        if action == "preupload":
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = [
                {"path": name, "uploadMode": "lfs" if is_large(name) else "regular", "shouldIgnore": False}
                for name in names
            ]
            return (
                {
                    "files": [
                        mode | ({"oid": oid(name, files[name])} if name in files else {})
                        for name, mode in zip(names, modes, strict=True)
                    ]
                },
            )
        if action == "tree":
            return (
                [
                    {"type": "file", "path": name, "size": len(files[name]), "oid": oid(name, files[name])}
                    for name in files
                ],
            )
        return (
            {
                "id": REPO,
                "sha": self.sha(branch),
                "private": self.private,
                "siblings": [{"rfilename": name} for name in files],
            },
        )

    def commit(self, branch, body, create_pr, url):
        files = dict(self.branches[branch])
        header, *changes = map(json.loads, body.splitlines())
        for change in changes:
            kind, value = change["key"], change["value"]
            if kind == "deletedFile":
                del files[value["path"]]
            else:
                files[value["path"]] = (
                    self.blobs[value["oid"]] if kind == "lfsFile" else base64.b64decode(value["content"])
                )
        reply = {}
        if create_pr:
            number = len(self.pulls) + 1
            facts = {"status": "open", "isPullRequest": True, "createdAt": "2026-01-01T00:00:00.000Z"}
            self.pulls.append(
                facts | {"num": number, "title": header["value"]["summary"], "repo": {"name": REPO, "type": "model"}}
            )
            branch, reply = f"refs/pr/{number}", {"pullRequestUrl": f"{url}/{REPO}/discussions/{number}"}
        self.branches[branch] = files
        self.commits.append(branch)
        return reply | {"commitUrl": f"{url}/{REPO}/commit/{self.sha(branch)}", "commitOid": self.sha(branch)}
