"""As much of the Hugging Face Hub as a push and a download need, on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_stand_in"


class Hub(ThreadingHTTPServer):
    """`repos` has each repository's commits in order, as files by path."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.repos, self.private = f"http://127.0.0.1:{self.server_port}", {}, set()
        threading.Thread(target=self.serve_forever, daemon=True).start()


def commit_id(index):
    return f"{index:040x}"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, content, status=200, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    @property
    def trusted(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def do_GET(self):
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        match = re.fullmatch(pattern, unquote(urlsplit(self.path).path))
        repo, kind, revision, path = match.groups() if match else [None] * 4
        commits = self.server.repos.get(repo)
        if commits is None or (repo in self.server.private and not self.trusted):
            return self.answer({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        ids = [commit_id(index) for index in range(len(commits))]
        revision = ids[-1] if revision in (None, "main") else revision
        if revision not in ids:
            return self.answer({"error": "No such revision"}, 404, X_Error_Code="RevisionNotFound")
        files = commits[ids.index(revision)]
        tags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if kind == "resolve":
            return self.answer(files[path], ETag=f'"{tags[path]}"', X_Repo_Commit=revision)
        if kind == "tree":
            each = [{"path": k, "size": len(x), "oid": tags[k]} for k, x in files.items()]
            return self.answer([x | {"type": "file"} for x in each])
        siblings = [{"rfilename": name} for name in files]
        private = repo in self.server.private
        return self.answer({"id": repo, "sha": revision, "siblings": siblings, "private": private})

    do_HEAD = do_GET

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        if not self.trusted:
            return self.answer({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization']}/{asked['name']}"
            if repo not in self.server.repos:
                self.server.repos[repo] = [{}]
                if asked.get("private") or asked.get("visibility") == "private":
                    self.server.private.add(repo)
            return self.answer({"url": f"{self.server.url}/{repo}"})
        if path == "/api/validate-yaml":
            return self.answer({})
        repo, kind = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", path).groups()
        if kind == "preupload":
            regular = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [x | regular for x in json.loads(body)["files"]]})
        files = dict(self.server.repos[repo][-1])
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        self.server.repos[repo].append(files)
        made = commit_id(len(self.server.repos[repo]) - 1)
        return self.answer(
            {"commitUrl": f"{self.server.url}/{repo}/commit/{made}", "commitOid": made}
        )
