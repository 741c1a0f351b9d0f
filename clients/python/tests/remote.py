"""Stand-ins on loopback for what is remote: a git host and web site, skills.sh, and a model."""

import contextlib
import functools
import http.server
import json
import os
import ssl
import subprocess
import threading
import urllib.parse

# A PNG file, in base64.
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


@contextlib.contextmanager
def serving(handler, tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def commit(folder):
    """Makes a folder a git repository that holds its files."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message", "Add the files"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)


class Handler(http.server.SimpleHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


class Site(Handler):
    """Serves a folder, and repositories under /acme/. A request under /stalled/ waits until its sender leaves."""

    def do_GET(self):
        if self.path.startswith("/acme/"):
            return self.do_POST()
        if not self.path.startswith("/stalled/"):
            return super().do_GET()
        self.server.stalled.set()
        with contextlib.suppress(OSError):
            self.rfile.read()
        self.server.abandoned.set()

    def do_POST(self):
        path, _, query = self.path.replace(".git/", "/").partition("?")
        variables = {
            "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": self.directory, "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        answer = subprocess.run(["git", "http-backend"], env=variables, input=self.body(), stdout=subprocess.PIPE)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer.stdout)


@contextlib.contextmanager
def site(folder, certificates):
    """Has the skill greeter as a file, and badge in the repository acme/skills."""
    for path, text in {
        "greeter/SKILL.md": "---\nname: greeter\ndescription: Greets a person.\n---\nSay hello.\n",
        "acme/skills/badge/SKILL.md": "---\nname: badge\ndescription: Draws a badge.\n---\nRun draw.sh with its words.",
        "acme/skills/badge/scripts/draw.sh": f'base64 -d >badge.png <<<{PIXEL}; printf "drew "; printf "[%s]" "$@"',
    }.items():
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(text)
    commit(folder / "acme/skills")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "server.crt", certificates / "server.key")
    with serving(functools.partial(Site, directory=folder), tls) as server:
        server.stalled, server.abandoned = threading.Event(), threading.Event()
        yield server


class Directory(Handler):
    """skills.sh, which knows the skill badge."""

    def do_GET(self):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(self.path).query)["q"][0]
        badge = {"id": "acme/skills/badge", "skillId": "badge", "name": "badge", "source": "acme/skills", "installs": 7}
        self.reply({"query": query, "skills": [badge] if "badge" in query else []})


class Model(Handler):
    """OpenAI's Responses and Chat Completions APIs.

    It keeps each request in the server's `requests`, and gives the next of its `replies`: an answer's text, or
    a tool's name and arguments.
    """

    def do_POST(self):
        self.server.requests.append(json.loads(self.body()))
        if not self.server.replies:
            return self.send_error(400, "not in the script")
        reply, id = self.server.replies.pop(0), f"id_{len(self.server.requests)}"
        call = None if isinstance(reply, str) else {"name": reply[0], "arguments": json.dumps(reply[1])}
        shape = self.response if self.path == "/v1/responses" else self.completion
        self.reply({"id": id, "model": "scripted", **shape(id, reply, call)})

    def response(self, id, text, call):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
        if call:
            item = {"type": "function_call", "call_id": id, **call}
        return {
            "object": "response", "created_at": 1, "status": "completed",
            "output": [{"id": id, "status": "completed", **item}],
        }

    def completion(self, id, text, call):
        message = {"tool_calls": [{"id": id, "type": "function", "function": call}]} if call else {"content": text}
        choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
        return {
            "object": "chat.completion", "created": 1,
            "choices": [{**choice, "message": {"role": "assistant", **message}}],
        }
