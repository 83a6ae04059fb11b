import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

API_KEY = "sk-test-0123456789"


def make_completion(text, reason="stop", **message_fields):
    choice = {"message": {"content": text, **message_fields}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


class ChatHandler(BaseHTTPRequestHandler):
    """Echoes the prompt in upper case, or sends its next (status, body, headers) in `faults`."""

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][-1]["content"]
        key = self.headers["Authorization"]
        with server.lock:
            server.request_log.append((prompt, time.monotonic(), key))
            server.in_flight += 1
            server.max_in_flight = max(server.max_in_flight, server.in_flight)
        time.sleep(server.delay)
        status, response, headers = 200, make_completion(prompt.upper()), {}
        if server.key and key != f"Bearer {server.key}":
            status, response = 401, {"error": {"message": f"Incorrect API key: {key}"}}
        elif server.faults.get(prompt):
            status, response, headers = server.faults[prompt].pop(0)
        with server.lock:
            server.in_flight -= 1
        if status is None:
            return
        self.send_response(status)
        data = json.dumps(response).encode()
        for name, value in {**headers, "Content-Length": str(len(data))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def chat(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        vars(server).update(
            request_log=[], faults={}, key=API_KEY, delay=0, in_flight=0, max_in_flight=0
        )
        server.lock = threading.Lock()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("WORKBENCH_API_KEY", API_KEY)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
