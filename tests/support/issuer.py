"""An OIDC issuer on loopback, with discovery, keys, the device flow and rotating refresh tokens."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

ANY = "https://wlcg.cern.ch/jwt/v1/any"


class Issuer(ThreadingHTTPServer):
    """Use it in `with`. `verdict` is what the person in the browser has said so far."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.keys = {
            "ES256": ec.generate_private_key(ec.SECP256R1()),
            "RS256": rsa.generate_private_key(65537, 2048),
        }
        self.verdict, self.refresh_token, self.key_requests = "authorization_pending", None, 0
        groups = {"/atlas": "atlas", "/atlas/production": "production"}
        self.settings = {"name": "iam", "url": self.url, "client_id": "cli", "groups": groups}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def token(self, algorithm="ES256", key=None, kid=None, groups=("/atlas",), **claims):
        """A claim that is None is left out."""
        now = int(time.time())
        usual = {"iss": self.url, "sub": "ada", "aud": ANY, "iat": now, "exp": now + 3600}
        claims = usual | {"wlcg.ver": "1.0", "wlcg.groups": groups} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, key or self.keys[algorithm], algorithm, {"kid": kid or algorithm})

    def answer(self, path, form):
        if path == "/.well-known/openid-configuration":
            names = ("jwks_uri", "token_endpoint", "device_authorization_endpoint")
            return {"issuer": self.url} | {name: f"{self.url}/{name}" for name in names}
        if path == "/jwks_uri":
            self.key_requests += 1
            return {"keys": [_public(name, key) for name, key in self.keys.items()]}
        if form.get("client_id") != "cli":
            return {"error": "invalid_client"}
        if path == "/device_authorization_endpoint":
            codes = {"device_code": "device", "user_code": "WDJB-MJHT"}
            return codes | {"verification_uri": f"{self.url}/x", "expires_in": 90, "interval": 0.1}
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] != self.refresh_token:
                return {"error": "invalid_grant"}
        elif self.verdict != "approved":
            return {"error": self.verdict}
        self.refresh_token, token = secrets.token_hex(8), self.token(aud=form["audience"])
        return {"access_token": token, "expires_in": 3600, "refresh_token": self.refresh_token}


def _public(algorithm, key):
    jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    return jwk | {"kid": algorithm}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        answer = self.server.answer(self.path, dict(parse_qsl(form)))
        self.send_response(400 if "error" in answer else 200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
