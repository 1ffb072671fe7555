"""A loopback stand-in for object stores: S3's and Google's XML listing, Azure's, ranged reads, and EC2's metadata.

It checks no signature; tests/cluster does that against MinIO.
"""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "bucket"
PAGE = 2
DATE = "Sun, 06 Nov 1994 08:49:37 GMT"
ROLE_KEYS = {"AccessKeyId": "ROLEKEY", "SecretAccessKey": "s", "Token": "t", "Expiration": "2100-01-01T00:00:00Z"}
METADATA = {"/latest/api/token": "session", "/latest/meta-data/iam/security-credentials/": "role"}
METADATA["/latest/meta-data/iam/security-credentials/role"] = json.dumps(ROLE_KEYS)


def error(status, code, **headers):
    return (
        status,
        {name.replace("_", "-"): value for name, value in headers.items()},
        f"<Error><Code>{code}</Code></Error>",
    )


class Cloud(ThreadingHTTPServer):
    """Serves `objects`. `gate` sees each request, and may return an `error` to send in place of the reply."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.requests, self.gate = {}, [], lambda request: None
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def etag(self, key):
        return hashlib.md5(self.objects[key]).hexdigest()

    def reads(self):
        return [request for request in self.requests if request.command == "GET" and request.key]

    def listing(self, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token") or query.get("marker")
        keys = [key for key in sorted(self.objects) if key.startswith(prefix)]
        keys = [key for key in keys if key > (after or query.get("start-after", ""))]
        keys = [key for key in keys if "delimiter" not in query or "/" not in key[len(prefix) :]]
        page, token = keys[:PAGE], escape(keys[PAGE - 1]) if len(keys) > PAGE else ""
        facts = [(escape(key), len(self.objects[key]), self.etag(key)) for key in page]
        if query.get("comp") == "list":
            entry = (
                f"<Blob><Name>{{}}</Name><Properties><Last-Modified>{DATE}</Last-Modified><Content-Length>{{}}"
                "</Content-Length><Etag>{}</Etag><Content-Type>x</Content-Type></Properties></Blob>"
            )
            entries, more = "".join(entry.format(*fact) for fact in facts), f"<NextMarker>{token}</NextMarker>"
            return f"<EnumerationResults><Blobs>{entries}</Blobs>{more}</EnumerationResults>"
        entry = (
            "<Contents><Key>{}</Key><Size>{}</Size><ETag>&quot;{}&quot;</ETag>"
            "<LastModified>1994-11-06T08:49:37Z</LastModified></Contents>"
        )
        more = f"<NextContinuationToken>{token}</NextContinuationToken>" if token else ""
        return f"<ListBucketResult>{''.join(entry.format(*fact) for fact in facts)}{more}</ListBucketResult>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.query, self.key = dict(parse_qsl(url.query)), unquote(url.path).partition(f"/{BUCKET}")[2].lstrip("/")
        self.authorization = self.headers.get("Authorization", "")
        self.form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append(self)
        status, headers, body = self.server.gate(self) or self.reply()
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_POST = do_GET

    def reply(self):
        if self.path in METADATA:
            return 200, {}, METADATA[self.path]
        if not self.key:
            return 200, {}, self.server.listing(self.query)
        if self.key not in self.server.objects:
            return error(404, "NoSuchKey")
        content = self.server.objects[self.key]
        headers = {"ETag": f'"{self.server.etag(self.key)}"', "Last-Modified": DATE}
        if "Range" not in self.headers:
            return 200, headers, content
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        return 206, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}, part

    def log_message(self, *_):
        pass
