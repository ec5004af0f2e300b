"""A loopback server that answers as AWS documents S3 and STS, where SeaweedFS is more lenient.

It serves the files under a folder as one bucket. It is also an HTTPS proxy that leads every host to
itself, so that a test sees which host was asked without any look-up of that name.
"""

import hashlib
import json
import multiprocessing
import re
import ssl
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET, REGION = "pets", "eu-south-2"  # a region that the global host does not serve
USER_KEY, ROLE_KEY, SECRET = "AKIAOFTHEUSER", "ASIAOFTHEROLE", "a-private-secret-key"


class Aws:
    """Its state is in files, as it runs in a process of its own: TileDB holds the GIL."""

    def __init__(self, home):
        self.home, self.objects, self.port = Path(home), Path(home, "objects"), 0
        self.objects.mkdir(exist_ok=True)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def rules(self):
        usual = {"key": USER_KEY, "region": REGION, "named": REGION, "generation": 0, "minutes": 60}
        path = self.home / "rules.json"
        return usual | (json.loads(path.read_text()) if path.exists() else {})

    def set(self, **rules):
        """`key` may read. The role's keys last `minutes`, or until `generation` changes."""
        (self.home / "new.json").write_text(json.dumps(self.rules | rules))
        (self.home / "new.json").replace(self.home / "rules.json")

    @property
    def requests(self):
        return [*map(json.loads, (self.home / "requests.jsonl").read_text().splitlines())]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.server.aws.home / "cert.pem", self.server.aws.home / "key.pem")
        self.close_connection = True
        with suppress(OSError), tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def answer(self):
        aws, url, host = self.server.aws, urlsplit(self.path), self.headers["Host"]
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(url.path[1:])
        key = path if host.startswith(f"{BUCKET}.") else path.partition("/")[2]
        if b"Action=AssumeRole" in self.body[:100]:
            status, body, headers = self.assume_role(aws.rules)
        else:
            query = dict(parse_qsl(url.query, keep_blank_values=True))
            status, body, headers = self.refusal(aws.rules, host, key) or self.serve(key, query)
            if self.command == "HEAD" and not key:
                headers["x-amz-bucket-region"] = aws.rules["named"]
            entry = {"method": self.command, "host": host, "key": key, "status": status}
            with open(aws.home / "requests.jsonl", "a") as log:
                log.write(json.dumps(entry) + "\n")
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def assume_role(self, rules):
        if f"Credential={USER_KEY}/" not in self.headers.get("Authorization", ""):
            return _error(403, "AccessDenied")
        end = datetime.now(UTC) + timedelta(minutes=rules["minutes"])
        keys = _xml(AccessKeyId=ROLE_KEY, SecretAccessKey=SECRET, Expiration=f"{end:%FT%TZ}")
        keys += _xml(SessionToken=f"private-token-{rules['generation']}")
        return (
            200,
            _xml(AssumeRoleResponse=_xml(AssumeRoleResult=_xml(Credentials=keys))).encode(),
            {},
        )

    def refusal(self, rules, host, key):
        signed = re.search(r"Credential=(\w+)/\d+/([\w-]+)/", self.headers.get("Authorization", ""))
        if host.endswith("amazonaws.com") and f"s3.{rules['region']}." not in host:
            return _error(400, "IllegalLocationConstraintException")
        if signed and signed[2] != rules["region"]:
            return _error(400, "AuthorizationHeaderMalformed")
        if (signed and signed[1]) != rules["key"] or (not key and rules.get("unlisted")):
            return _error(403, "AccessDenied")
        token = self.headers.get("x-amz-security-token")
        if rules["key"] == ROLE_KEY and token != f"private-token-{rules['generation']}":
            return _error(400, "ExpiredToken")
        return None

    def serve(self, key, query):
        path = self.server.aws.objects / key
        if not key:
            return 200, self.listing(query).encode(), {}
        if self.command in ("PUT", "POST", "DELETE"):
            return self.store(path, query)
        if not path.is_file():
            return _error(404, "NoSuchKey")
        data = path.read_bytes()
        headers = _etag(data) | {"Last-Modified": formatdate(path.stat().st_mtime, usegmt=True)}
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return 200, data, headers
        start, stop = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
        if start >= len(data):
            return _error(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return 206, data[start:stop], headers

    def listing(self, query):
        root, prefix = self.server.aws.objects, query.get("prefix", "")
        entries = {}
        for path in sorted(path for path in root.rglob("*") if path.is_file()):
            if (name := str(path.relative_to(root))).startswith(prefix):
                folder, slash, _ = name[len(prefix) :].partition("/")
                if slash and query.get("delimiter"):
                    entries[folder] = _xml(CommonPrefixes=_xml(Prefix=escape(f"{prefix}{folder}/")))
                else:
                    entries[name] = _xml(Contents=_xml(Key=escape(name), Size=path.stat().st_size))
        return _xml(ListBucketResult=_xml(IsTruncated="false") + "".join(entries.values()))

    def store(self, path, query):
        """As Cloudflare R2 does: all parts but the last have one size, and it is no larger."""
        parts = self.server.parts
        if "uploads" in query or self.command == "DELETE":
            parts.clear()
            return 200, _xml(InitiateMultipartUploadResult=_xml(UploadId="1")).encode(), {}
        if "partNumber" in query:
            parts[int(query["partNumber"])] = self.body
            return 200, b"", _etag(self.body)
        *equal, last = [parts[n] for n in sorted(parts)] if "uploadId" in query else [self.body]
        if any(len(part) != len(equal[0]) or len(part) < len(last) for part in equal):
            return _error(400, "InvalidPart")
        path.write_bytes(b"".join([*equal, last]))
        return 200, _xml(CompleteMultipartUploadResult="").encode(), {}


def _xml(**elements):
    return "".join(f"<{name}>{value}</{name}>" for name, value in elements.items())


def _error(status, code):
    return status, _xml(Error=_xml(Code=code)).encode(), {}


def _etag(data):
    return {"ETag": f'"{hashlib.sha256(data).hexdigest()[:32]}"'}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        """Without HTTPServer's look-up of the host's name."""
        self.socket.bind(self.server_address)

    def handle_error(self, *_):
        """Clients hang up on streams that they have no more use for."""


@contextmanager
def serving(home):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.aws, server.parts = (aws := Aws(home)), {}
        aws.port = server.socket.getsockname()[1]
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield aws
        finally:
            process.kill()
            process.join()
