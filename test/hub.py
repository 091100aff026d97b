"""A Hugging Face Hub of our own, on loopback: what its client needs to upload and download."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_of_the_test"
REPO = r"([^/]+/[^/]+)"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.blobs = {}, set(), {}
        self.files = {}  # served as they are, at /files/NAME
        self.asked = []

    def commit_of(self, repo):
        listed = sorted((name, sha256(content)) for name, content in self.repos[repo].items())
        return sha256(repr(listed).encode())[:40]

    def add_folder(self, repo, folder):
        paths = filter(lambda path: path.is_file(), folder.rglob("*"))
        self.repos[repo] = {str(path.relative_to(folder)): path.read_bytes() for path in paths}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *unused):
        pass

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def route(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        hub.asked.append(f"{self.command} {path}")
        if self.command == "POST" and not self.known and "validate" not in path:
            return self.answer({"error": "Invalid credentials"}, 401)
        for pattern, handle in ROUTES.items():
            if found := re.fullmatch(pattern, path):
                repo = found[1] if REPO in pattern else None
                if repo and (repo not in hub.repos or (repo in hub.private and not self.known)):
                    return self.answer({}, 404, X_Error_Code="RepoNotFound")
                return handle(self, *found.groups())
        return self.answer({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def create(self):
        asked = json.loads(self.body)
        repo = f"{asked['organization']}/{asked['name']}"
        existed = repo in self.server.repos
        if not existed:
            self.server.repos[repo] = {".gitattributes": b""}
            if asked.get("private") or asked.get("visibility") == "private":
                self.server.private.add(repo)
        self.answer({"url": f"{self.server.url}/{repo}"}, 409 if existed else 200)

    def validate(self):
        licence = re.search(r"(?m)^license: (.*)", json.loads(self.body)["content"])
        if licence and licence[1] not in ("mit", "apache-2.0", "cc-by-4.0"):
            return self.answer({"errors": [{"message": '"license" must be one of ...'}]}, 400)
        return self.answer({})

    def info(self, repo):
        names = [{"rfilename": name} for name in self.server.repos[repo]]
        self.answer({"id": repo, "sha": self.server.commit_of(repo), "siblings": names})

    def tree(self, repo):
        files = self.server.repos[repo].items()
        self.answer(
            [{"type": "file", "path": n, "size": len(c), "oid": sha256(c)[:40]} for n, c in files]
        )

    def preupload(self, repo):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
        self.answer({"files": files})

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for one in objects:
            one["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{one['oid']}"}}
        self.answer({"transfer": "basic", "objects": objects})

    def blob(self, oid):
        self.server.blobs[oid] = self.body
        self.answer({})

    def commit(self, repo):
        files = self.server.repos[repo]
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        oid = self.server.commit_of(repo)
        self.answer({"commitOid": oid, "commitUrl": f"{self.server.url}/{repo}/commit/{oid}"})

    def resolve(self, repo, name):
        commit, content = self.server.commit_of(repo), self.server.repos[repo].get(name)
        if content is None:
            return self.answer({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.answer(content, ETag=f'"{sha256(content)}"', X_Repo_Commit=commit)

    def file(self, name):
        if (content := self.server.files.get(name.removesuffix(".cut"))) is None:
            return self.answer({}, 404)
        sent = content[:100] if name.endswith(".cut") else content
        return self.answer(sent, Content_Length=len(content))


ROUTES = {
    "/api/repos/create": Handler.create,
    "/api/validate-yaml": Handler.validate,
    f"/api/models/{REPO}(?:/revision/[^/]+)?": Handler.info,
    f"/api/models/{REPO}/tree/[^/]+": Handler.tree,
    f"/api/models/{REPO}/preupload/main": Handler.preupload,
    f"/api/models/{REPO}/commit/main": Handler.commit,
    rf"/{REPO}\.git/info/lfs/objects/batch": Handler.batch,
    "/blobs/(.+)": Handler.blob,
    "/files/(.+)": Handler.file,
    f"/{REPO}/resolve/[^/]+/(.+)": Handler.resolve,
}


@contextmanager
def running(monkeypatch, cache):
    """Point the Hub's client, in this process and its children, at a new hub and nowhere else."""
    import huggingface_hub
    from huggingface_hub import constants

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        files = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": files}
        settings |= {"HF_HUB_CACHE": str(cache), "HF_HUB_DISABLE_XET": True}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "HF_TOKEN": TOKEN}
        for name, value in (variables | {"HF_HUB_DISABLE_XET": "1"}).items():
            monkeypatch.setenv(name, value)
        yield hub
        hub.shutdown()
