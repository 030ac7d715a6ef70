"""A judge on loopback. It accepts what is in a reference or passage, or starts before "e"."""

import json
import re
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace


def material(body):
    return json.JSONDecoder().raw_decode(body["messages"][-1]["content"])[0]


def code(body):
    return re.findall(r"VERDICT-\w+", body["messages"][-1]["content"])[-1]


def fair(body):
    asked = material(body)
    known, answer = asked.get("references") or asked.get("passages"), asked["answer"]
    parts = {f" {n}": text for n, text in answer.items()} if isinstance(answer, dict) else {"": answer}
    words = {
        n: "correct" if (text in known if known else text < "e") else "incorrect" for n, text in parts.items()
    }
    return "I have compared them.\n" + "\n".join(f"{code(body)}{n}: {word}" for n, word in words.items())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.judge.headers.append(dict(self.headers))
        models = self.server.judge.models
        self.send(*(404, "no such page") if models is None else (200, {"data": [{"id": m} for m in models]}))

    def do_POST(self):
        body, judge = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.judge
        key = self.headers["Authorization"]
        judge.headers.append(dict(self.headers))
        judge.calls.append(SimpleNamespace(body=body, path=self.path, key=key, time=time.monotonic()))
        reply = judge.reply(body)
        if reply is not None:  # Otherwise it hangs up.
            self.send(
                *(200, {"choices": [{"message": {"content": reply}}]}) if isinstance(reply, str) else reply
            )

    def send(self, status, content, headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving():
    """`reply` maps a request's body to a text, or to a status, a content and any headers."""
    with Server(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.judge = SimpleNamespace(
            url=url, calls=[], headers=[], reply=fair, models=["/models/wise.gguf"]
        )
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.judge
        server.shutdown()
