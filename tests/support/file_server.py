"""Serves one file on the loopback interface, with ranges and dropped connections."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def serving(content, drop_after=None, honours_ranges=True):
    """Yields the file's address, and a list that gets each request's Range header."""
    ranges = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/games.zip":
                return self.send_error(404)
            ranges.append(self.headers["Range"])
            start = int(ranges[-1][6:-1]) if ranges[-1] and honours_ranges else 0
            body = content[start:]
            self.send_response(200 if not start else 206 if body else 416)
            if start:
                span = f"{start}-{len(content) - 1}" if body else "*"
                self.send_header("Content-Range", f"bytes {span}/{len(content)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body[:drop_after])

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/games.zip", ranges
        finally:
            server.shutdown()
