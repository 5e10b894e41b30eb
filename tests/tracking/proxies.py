"""Loopback proxies that simulate an outage or a rate limit in front of a test's server."""

import http.client
import select
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class TcpProxy:
    """Drops every connection while `is_up` is false, which is an outage without a restart."""

    def __init__(self, server_url):
        self._server_address = ("127.0.0.1", int(server_url.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_up, self.refused_count = True, 0
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._forward_data, args=[self._listener.accept()[0]], daemon=True).start()

    def _forward_data(self, client):
        with suppress(OSError), client, socket.create_connection(self._server_address) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while True:
                for connection in select.select([client, server], [], [])[0]:
                    if not (data := connection.recv(2**16)):
                        return
                    if not self.is_up:
                        self.refused_count += 1
                        return
                    (server if connection is client else client).sendall(data)


class RejectingProxy(ThreadingHTTPServer):
    """Responds with `status` and `retry_after` whenever `should_reject(request_index)` is true."""

    def __init__(self, server_url, should_reject, retry_after=None, status=429):
        super().__init__(("127.0.0.1", 0), _RejectingHandler)
        self.upstream_port, self.url = (
            int(server_url.rpartition(":")[2]),
            f"http://127.0.0.1:{self.server_port}",
        )
        self.should_reject, self.retry_after, self.status = should_reject, retry_after, status
        self.request_times, self.last_path = [], ""
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _RejectingHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Transfer-Encoding"] == "chunked":  # requests sends an empty file in this way
            body = self.rfile.read(len(b"0\r\n\r\n"))
        proxy.last_path = self.path
        proxy.request_times.append(time.monotonic())
        if proxy.should_reject(len(proxy.request_times) - 1):
            status, content = proxy.status, b"rejected"
        else:
            with closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                response = upstream.getresponse()
                status, content = response.status, response.read()
        self.send_response_only(status)
        self.send_header("Content-Length", len(content))
        if status == proxy.status and proxy.retry_after is not None:
            self.send_header("Retry-After", proxy.retry_after)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request
