"""A loopback server that answers the few Hub requests that resolving a model makes."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTES = (
    re.compile(r"/api/models/(?P<repo>.+?)/revision/(?P<revision>[^/]+)(?P<file>)"),
    re.compile(r"/(?P<repo>.+?)/resolve/(?P<revision>[^/]+)/(?P<file>.+)"),
)


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.requests = []
        self.gated = set()
        self.has_listing = True
        self.status = None
        self.delay = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, repo, files, revision="main"):
        self.repos.setdefault(repo, {})[revision] = {
            name: (text if isinstance(text, str) else json.dumps(text)).encode()
            for name, text in files.items()
        }

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that timed out has hung up, which is expected."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(f"{self.command} {self.path}")
        time.sleep(hub.delay)
        match = next(filter(None, (r.fullmatch(urlsplit(self.path).path) for r in _ROUTES)))
        repo, revision, file = map(unquote, match.group("repo", "revision", "file"))
        if hub.status or not (file or hub.has_listing):
            return self._answer(hub.status or 404)
        if repo not in hub.repos:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        if revision not in hub.repos[repo]:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.repos[repo][revision]
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        if not file:
            siblings = [{"rfilename": name, "size": len(body)} for name, body in files.items()]
            listing = {"id": repo, "sha": commit, "siblings": siblings}
            return self._answer(200, body=json.dumps(listing).encode())
        if repo in hub.gated:
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[file]).hexdigest()}
        return self._answer(200, headers, files[file])

    do_HEAD = do_GET

    def _answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
