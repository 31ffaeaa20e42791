"""A webhook's receiver, on a free port."""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = f"whsec_{base64.b64encode(bytes(range(32))).decode()}"


@contextlib.contextmanager
def receiver():
    """Give its URL and the events so far. It never answers one whose id starts with `hang`."""
    events, closing = [], threading.Event()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            events.append(event := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if event["id"].startswith("hang"):
                closing.wait()
            else:
                self.send_response(204)
                self.end_headers()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook", events
        finally:
            closing.set()
            server.shutdown()
