"""Serves sentence-transformers models as an OpenAI-compatible embeddings endpoint, for tests.

Usage: serve.py CACHE_FILE MODEL... It loads the models, prints its URL, and stops when
its standard input closes. A model is a name on Hugging Face, with an optional @revision.
"""

import json
import sqlite3
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from sentence_transformers import SentenceTransformer


def load(model: str) -> SentenceTransformer:
    name, _, revision = model.partition("@")
    return SentenceTransformer(name, revision=revision or None, device="cpu")


class Handler(BaseHTTPRequestHandler):
    models = {model: load(model) for model in sys.argv[2:]}
    # A CPU takes minutes over a thousand skills, so vectors are kept from one run to the next.
    cache = sqlite3.connect(sys.argv[1], check_same_thread=False)
    cache.execute("CREATE TABLE IF NOT EXISTS vectors (model, text, vector, PRIMARY KEY (model, text))")

    def embed(self, model: str, text: str) -> list[float]:
        row = self.cache.execute("SELECT vector FROM vectors WHERE model = ? AND text = ?", (model, text)).fetchone()
        if row:
            return list(json.loads(row[0]))
        vector: list[float] = self.models[model].encode(text, show_progress_bar=False).tolist()
        with self.cache:
            self.cache.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", (model, text, json.dumps(vector)))
        return vector

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        data = [{"index": i, "embedding": self.embed(request["model"], t)} for i, t in enumerate(request["input"])]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Only errors are worth a line."""


server = HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
sys.stdin.read()
