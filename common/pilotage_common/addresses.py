"""Which addresses are well formed, and which of them Pilotage can reach."""

import re
from urllib.parse import unquote, urlsplit

from pilotage_common.data import CATALOGUE_SCHEME
from pilotage_common.errors import InvalidError

MAX_ADDRESS_LENGTH = 4096
HOMES = "/home/"
# Each URL scheme, with the module of `pilotage_common.storage` that speaks it.
PROTOCOLS = {
    "file": "folder",
    **dict.fromkeys(("http", "https", "dav", "davs"), "web"),
    "s3": "s3",
    **dict.fromkeys(("root", "roots", "xroot", "xroots"), "xrootd"),
}

_CONTROL = re.compile("[\0-\x1f\x7f]")


def scheme(address: str) -> str:
    return address.partition(":")[0].lower()


def is_name(address: str) -> bool:
    return address.startswith(CATALOGUE_SCHEME)


def is_reachable(address: str) -> bool:
    return is_name(address) or scheme(address) in PROTOCOLS


def host(url: str) -> str:
    return urlsplit(url).hostname or ""


def local_path(url: str) -> str:
    """Of "file:///a" or "file:/a". It is taken as written: job files do not escape paths."""
    return re.sub(r"(?i)^file:(?://(?:localhost)?(?=/))?", "", url)


def shown(address: str) -> str:
    """Leaves out the query, which may be a signature."""
    return address.partition("?")[0] if "://" in address else address


def check_address(address: str) -> None:
    """Accepts any scheme, since a resolver may know it."""
    if len(address) > MAX_ADDRESS_LENGTH:
        raise InvalidError(f"{address[:40]!r}... is longer than {MAX_ADDRESS_LENGTH} characters")
    if _CONTROL.search(address):
        raise InvalidError(f"{address!r} holds a control character")
    path = address.partition(":")[2]
    if scheme(address) == "file":
        if not local_path(address).startswith("/") or re.match("//[^/]", local_path(address)):
            raise InvalidError(f"{address!r} is not an absolute path: write it like file:///a/b")
    elif not is_name(address):
        path = unquote(_url_path(address))
    if ".." in path.split("/"):
        raise InvalidError(f"{shown(address)!r} holds '..': give the path itself")


def check_reachable(address: str) -> None:
    if not is_reachable(address):
        raise InvalidError(
            f"Pilotage does not speak {scheme(address)}, as {shown(address)!r} needs: "
            f"use a catalogue name, or one of {', '.join(PROTOCOLS)}"
        )


def _url_path(address: str) -> str:
    try:
        url = urlsplit(address)
        well_formed = url.scheme and (url.scheme not in PROTOCOLS or (url.hostname, url.port)[0])
    except ValueError:
        well_formed = None
    if not well_formed:
        raise InvalidError(f"{shown(address)!r} is neither a URL nor a name like lfn:/a/b")
    if url.password:
        raise InvalidError(
            f"the URL for {url.hostname} holds a password, which would be stored and shown: "
            "use `pilotage credential put`"
        )
    return url.path


def catalogue_path(name: str, owner: str) -> str:
    """The one spelling of a catalogue name, which may lack its "lfn:"."""
    path = name.removeprefix(CATALOGUE_SCHEME)
    check_address(CATALOGUE_SCHEME + path)
    whole = path if path.startswith("/") else f"{HOMES}{owner}/{path}"
    return "/" + "/".join(step for step in whole.split("/") if step not in ("", "."))
