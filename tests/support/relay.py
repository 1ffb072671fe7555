"""Small loopback servers that stand in front of another: a TLS front, a forward proxy, and a relay that tampers."""

import contextlib
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from urllib.parse import urlsplit


def address_of(url):
    parts = urlsplit(url)
    return parts.hostname, parts.port


class Relay(socketserver.ThreadingTCPServer):
    """Passes every connection to the server at `target`, and what that sends through `change`.

    With `tls` (a certificate and key) it speaks HTTPS. As a `proxy` it answers CONNECT, and notes each request's line.
    """

    daemon_threads, request_queue_size = True, 128

    def __init__(self, target, *, tls=None, proxy=False, change=bytes, host="127.0.0.1"):
        super().__init__((host, 0), None)
        self.target, self.proxy, self.change, self.lines, self.context = address_of(target), proxy, change, [], None
        if tls:
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.context.load_cert_chain(*tls)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(self.target) as server:
            if self.context:
                client = self.context.wrap_socket(client, server_side=True)
            if self.proxy:
                head = client.recv(65536)
                method, target, rest = head.split(b" ", 2)
                self.lines.append(f"{method.decode()} {target.decode()}")
                if method == b"CONNECT":
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(b" ".join([method, urlsplit(target).path, rest]))
            with client:
                self.pump(client, server)

    def pump(self, client, server):
        while True:
            for ready in select.select([client, server], [], [])[0]:
                if not (data := ready.recv(1 << 20)):
                    return
                if ready is client:
                    server.sendall(data)
                else:
                    client.sendall(self.change(data))


def certificate(folder, name, *, issuer=None, host="127.0.0.1"):
    """A certificate and its key for `host`. Without `issuer` it signs itself, and can sign others."""
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", paths[0]]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", paths[1]]
    command += ["-addext", f"subjectAltName=IP:{host}"]
    if issuer:
        command += ["-CA", issuer[0], "-CAkey", issuer[1], "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    return paths
