"""The certificates that central shows. They change between handshakes, so nobody is cut off."""

import logging
import ssl
import time
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from msgspec import Struct

from pilotage_central.auth.authority import SERVER_LIFETIME, Authority
from pilotage_common.errors import InvalidError

log = logging.getLogger(__name__)


class SiteCertificate(Struct, frozen=True, forbid_unknown_fields=True):
    """`[certificate]` in config.toml. Paths are relative to the home."""

    chain: str
    key: str
    authority: str | None = None  # for profiles; without it they trust the system's CAs


class Certificates:
    """Shows the site's certificate to whoever asks for one of its names, and else our own."""

    def __init__(
        self, authority: Authority, hosts: Sequence[str], site: SiteCertificate | None, home: Path
    ) -> None:
        self._authority, self._hosts = authority, hosts
        self._site_files = [home / site.chain, home / site.key] if site else []
        self._site_stamp: list[tuple[int, int]] = []
        self._site_contexts: dict[str, ssl.SSLContext] = {}  # by name
        self.trusted = authority.certificate
        self.system_authorities = bool(site and not site.authority)
        self._issue()
        self.context = self._own
        self.context.sni_callback = self._choose
        try:
            self._load_site()
            if site and site.authority:
                pem = (home / site.authority).read_text()
                x509.load_pem_x509_certificates(pem.encode())
                self.trusted += pem
        except (OSError, ValueError) as error:
            raise InvalidError(f"cannot use the files of `certificate`: {error}") from None

    def refresh(self) -> None:
        """Blocks."""
        if time.time() - self._issued_at > SERVER_LIFETIME.total_seconds() / 3:
            self._issue()
        try:
            self._load_site()
        except (OSError, ValueError) as error:
            log.warning("keeping the old certificate, since the new one is unusable: %s", error)

    def _issue(self) -> None:
        self._own, self._issued_at = self._authority.server_context(self._hosts), time.time()

    def _load_site(self) -> None:
        stamp = [(each.st_ino, each.st_mtime_ns) for each in map(Path.stat, self._site_files)]
        if stamp == self._site_stamp:
            return
        self._site_stamp, (chain, key) = stamp, self._site_files
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(chain, key, password="")  # so that OpenSSL never prompts
        names = _host_names(x509.load_pem_x509_certificate(chain.read_bytes()))
        if not names:
            raise ValueError(f"{chain} has no DNS name among its subject alternative names")
        self._site_contexts = dict.fromkeys(names, context)
        log.info("using the certificate %s for %s", chain, ", ".join(names))

    def _choose(self, connection: ssl.SSLObject, name: str | None, _: object) -> None:
        name, site = (name or "").lower(), self._site_contexts
        connection.context = site.get(name) or site.get(f"*.{name.partition('.')[2]}") or self._own


def _host_names(certificate: x509.Certificate) -> list[str]:
    return [
        name.lower()
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value.get_values_for_type(x509.DNSName)
    ]
