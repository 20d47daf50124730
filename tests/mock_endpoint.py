"""An OpenAI-compatible server on loopback whose replies a test decides."""

import http.server
import json
import math
import threading
from contextlib import contextmanager, suppress


def completion(text, top=None, finish_reason="stop", **message):
    """`top` has the probabilities of the likeliest first tokens."""
    listed = [{"token": token, "logprob": math.log(p) if p else -9999.0} for token, p in (top or {}).items()]
    logprobs = {"content": [{**listed[0], "top_logprobs": listed}]} if top else None
    choice = {"message": {"role": "assistant", "content": text, **message}, "logprobs": logprobs}
    return {"choices": [choice | {"finish_reason": finish_reason}]}


def failure(status, message):
    return status, {"error": {"message": message}}


@contextmanager
def serving(reply):
    """`reply(request)` gives a body, or a status and a body. Yields the server, which has `url` and `requests`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.requests.append(request | {"key": self.headers["Authorization"]})
            answer = reply(request)
            status, body = answer if isinstance(answer, tuple) else (200, answer)
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("retry-after-ms", "1")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
