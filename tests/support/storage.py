"""Real storage servers on loopback. Each uses TLS or GSI, and refuses strangers."""

import base64
import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from cheroot import wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa
from wsgidav.wsgidav_app import WsgiDAVApp

from support.grid import until
from support.needs import program

S3_SECRET = "tester:not-a-real-secret"
_PROXY_INFO = x509.UnrecognizedExtension(  # RFC 3820, inheriting all rights
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300c300a06082b06010505071501")
)


def token(name, expires_at):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": name, "exp": expires_at}).encode())
    return f"e30.{claims.decode().rstrip('=')}.signature"


class Authority:
    """A CA in `folder`, with a host's certificate and a user's proxy."""

    def __init__(self, folder):
        self.folder = folder
        self.trusted = folder / "certificates"
        self.trusted.mkdir(parents=True)
        self.ca, self.host, self.host_key = (folder / n for n in ("ca.pem", "host.pem", "host.key"))
        ca = _issue("CN=Test CA", None, (x509.BasicConstraints(True, None), True))
        names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
        host = _issue("CN=localhost", ca, (names, False))
        self._user = _issue("CN=Tester", ca)
        self.ca.write_text(_certificate(ca))
        self.host.write_text(_certificate(host))
        self.host_key.write_text(_key(host))
        self.host_key.chmod(0o400)
        (self.trusted / "ca.pem").write_text(_certificate(ca))
        subprocess.run([program("openssl"), "rehash", self.trusted], check=True)
        self.variables = {"SSL_CERT_FILE": self.ca, "X509_CERT_DIR": self.trusted}

    def proxy(self, hours=12):
        proxy = _issue("CN=1,CN=Tester", self._user, (_PROXY_INFO, True), hours=hours)
        return _certificate(proxy) + _key(proxy) + _certificate(self._user)


def _issue(subject, issuer, *extensions, hours=48):
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(subject)
    builder = x509.CertificateBuilder(
        issuer[0].subject if issuer else name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + timedelta(hours=hours),
    )
    usage = x509.KeyUsage(True, False, True, True, False, not issuer, not issuer, False, False)
    for extension, critical in (*extensions, (usage, True)):
        builder = builder.add_extension(extension, critical)
    return builder.sign(issuer[1] if issuer else key, hashes.SHA256()), key


def _certificate(pair):
    return pair[0].public_bytes(pem.Encoding.PEM).decode()


def _key(pair):
    form = pem.PrivateFormat.TraditionalOpenSSL
    return pair[1].private_bytes(pem.Encoding.PEM, form, pem.NoEncryption()).decode()


class WebDav:
    """WsgiDAV behind a gate that wants one of `tokens`, or a proxy of the authority."""

    def __init__(self, root, authority):
        root.mkdir()
        self.root, self.tokens, self.requests, self.outages = root, set(), [], 0
        self._app = WsgiDAVApp(
            {"provider_mapping": {"/": str(root)}, "simple_dc": {"user_mapping": {"*": True}}}
            | {"verbose": 0, "logging": {"enable": False}}
        )
        self._server = wsgi.Server(("127.0.0.1", 0), self._gate)
        tls = BuiltinSSLAdapter(str(authority.host), str(authority.host_key), str(authority.ca))
        tls.context.verify_mode = ssl.CERT_OPTIONAL
        tls.context.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
        self._server.ssl_adapter = tls

    def __enter__(self):
        self._server.prepare()
        self.url = f"davs://localhost:{self._server.bind_addr[1]}"
        threading.Thread(target=self._server.serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    def _gate(self, environ, respond):
        shown = environ.get("HTTP_AUTHORIZATION", "").removeprefix("Bearer ")
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"], shown))
        if self.outages:
            self.outages -= 1
            respond("503 Service Unavailable", [("Content-Length", "0")])
        elif shown in self.tokens or environ.get("SSL_CLIENT_VERIFY") == "SUCCESS":
            return self._app(environ, respond)
        else:
            respond("401 Unauthorized", [("Content-Length", "0")])
        return []


@contextmanager
def s3(root, authority):
    """Yields the URL of a bucket, whose objects are the files in `root`/bucket."""
    (root / "bucket").mkdir(parents=True)
    port = _free_port()
    words = [program("rclone"), "serve", "s3", root, f"--addr=127.0.0.1:{port}", "--config="]
    words += [f"--auth-key={S3_SECRET.replace(':', ',')}", "--dir-cache-time=0"]
    with _serving([*words, f"--cert={authority.host}", f"--key={authority.host_key}"], port, root):
        yield f"s3://localhost:{port}/bucket"


@contextmanager
def xrootd(root, authority):
    """Yields the URL of `root`/files. It wants a proxy of the authority."""
    (root / "files").mkdir(parents=True)
    port, key = _free_port(), root / "host.key"
    key.write_text(authority.host_key.read_text())
    key.chmod(0o400)
    gsi = f"-certdir:{authority.trusted} -cert:{authority.host} -key:{key} -crl:0 -gmapopt:0"
    (root / "config").write_text(
        f"xrd.port {port}\nxrd.allow host localhost\nall.export /files\noss.localroot {root}\n"
        f"all.adminpath {root}\nall.pidpath {root}\n"
        f"xrootd.seclib libXrdSec.so\nsec.protocol gsi {gsi}\nsec.protbind * only gsi\n"
    )
    words = [program("xrootd"), "-c", root / "config"]
    if os.geteuid() == 0:  # which it refuses to be
        subprocess.run(["chown", "-R", "nobody", root], check=True)
        words += ["-R", "nobody"]
    with _serving(words, port, root):
        yield f"root://localhost:{port}//files"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _serving(words, port, root):
    def listening():
        assert server.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    log = root.with_suffix(".log")
    with log.open("wb") as output, subprocess.Popen(words, stdout=output, stderr=output) as server:
        try:
            until(listening, f"{words[0]} to listen")
            yield
        finally:
            server.kill()
