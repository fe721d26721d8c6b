"""Which way leads to a URL, and whether a secret may travel on it."""

import ipaddress
import os
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_protected(url: str) -> bool:
    return url.startswith("https://") or (url.startswith("http://") and is_loopback(url))


def proxy_for(url: str) -> str | None:
    """By `https_proxy` and `no_proxy`, but never for loopback, which no proxy could reach."""
    if not (os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY")) or is_loopback(url):
        return None
    from urllib.request import getproxies, proxy_bypass  # slow to import

    proxy = getproxies().get("https")
    if not proxy or proxy_bypass(urlsplit(url).netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
