import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kerneljudge.api.judge.judges import Judges
from kerneljudge.process.server import Launch
from kerneljudge.solve.options import Access, Design
from kerneljudge.solve.solving import solve
from kerneljudge.solve.study import make_study


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body)
            server.keys.append(self.headers["Authorization"])
            step = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        status, document = step(body) if callable(step) else step
        data = document.encode() if isinstance(document, str) else json.dumps(document).encode()
        if status is None:  # hang up without a word
            return
        self.send_response(status if self.path == "/v1/chat/completions" else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


@pytest.fixture
def endpoint():
    """A chat server on loopback. It follows its script, and then repeats the last step."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.lock, server.script, server.requests, server.keys = threading.Lock(), [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture(scope="session")
def pool():
    with Judges([None], Launch()) as started:
        yield started


@pytest.fixture
def play(endpoint, pool, tmp_path):
    """Run `solve` on one warm judge, with the flags of either kind."""

    def run(judges=pool, **flags):
        access = {k: flags.pop(k) for k in list(flags) if k in Access.__dataclass_fields__}
        design = {"ops": ("relu",), "model": ("m",), "no_timing": True} | flags
        study = make_study(Design(**design), Access(**{"base_url": endpoint.url} | access))
        return solve(study, judges, tmp_path / "s.db", tmp_path / "out", lambda *_: None)

    return run
