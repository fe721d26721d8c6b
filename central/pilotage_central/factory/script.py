"""Writes the batch script of one pilot. Its secret is in the text, and nowhere else."""

import re
import shlex
from collections.abc import Sequence
from importlib.resources import files

import msgspec

from pilotage_central.factory.config import Queue
from pilotage_common.api import PREFIX
from pilotage_common.profiles import Profile

_SCRATCH = '"${_CONDOR_SCRATCH_DIR:-${TMPDIR:-/tmp}}"'
_VARIABLE = re.compile(r"(\$\w+|\$\{\w+\})", re.ASCII)


def batch_script(
    queue: Queue, profile: Profile, site: str, command: Sequence[str], hide: list[str]
) -> str:
    """`hide` is kept from jobs, which may have the factory's account and file system."""
    settings = queue.pilot | {
        "site": site,
        "environment": queue.pilot.get("environment", {}) | queue.environment,
        "hide": [*queue.pilot.get("hide", ()), *hide],
    }
    program = shlex.join(command) or '"$bundle/pilot"'
    lines = [
        "#!/bin/sh",
        "exec 2>&1",
        "pilotage_began=$(date +%s)",
        'echo "pilotage bootstrap: on $(uname -n) as uid $(id -u)"',
        *_setup(queue.setup),
        *([] if command else _bootstrap(queue, profile)),
        # The pilot replaces the shell, so that it gets the batch system's signals.
        f"exec {program} {' '.join(_flags(queue))} \\",
        "    --profile /dev/fd/3 --config /dev/fd/4 3<<'END_PROFILE' 4<<'END_SETTINGS'",
        profile.as_text() + "END_PROFILE",
        msgspec.toml.encode(settings).decode() + "END_SETTINGS",
    ]
    return "\n".join(lines) + "\n"


def _setup(text: str) -> list[str]:
    failed = '{ echo "pilotage bootstrap: the set-up ended with status $?"; exit 1; }'
    return [f"eval {shlex.quote(text)} || {failed}", "set +eux"] if text.strip() else []


def _bootstrap(queue: Queue, profile: Profile) -> list[str]:
    header = msgspec.json.encode(f"Authorization: Bearer {profile.token}").decode()
    return [
        f"cache={_path(queue.cache) if queue.cache else '/tmp'}",
        f"shared={_path(queue.bundle or '')}",
        f"urls={shlex.quote(' '.join(url.rstrip('/') + PREFIX for url in profile.urls))}",
        f"authority() {{ printf '%s\\n' {shlex.quote(profile.authority)}; }}",
        f"curl_config() {{ cat <<'END'\ngloboff\nheader = {header}\nEND\n}}",
        (files(__package__) / "bootstrap.sh").read_text(),
    ]


def _flags(queue: Queue) -> list[str]:
    size = queue.capacity
    flags = [] if queue.whole_node else [f"--cores={size.cores}", f"--memory={size.memory}B"]
    flags += [] if queue.whole_node else [f"--gpus={size.gpus}"]
    flags += [f"--disk={size.disk}B"] if size.disk else []
    return [
        *flags,
        f"--idle-timeout={queue.idle_timeout:.3f}",
        f'--lifetime="$(({int(queue.lifetime)} + pilotage_began - $(date +%s)))"',
        f"--workdir={_path(queue.scratch) if queue.scratch else _SCRATCH}",
    ]


def _path(text: str) -> str:
    """One shell word, in which only $NAME and ${NAME} are expanded. They must be set."""
    return "".join(
        f'"${{{piece.strip("${}")}:?}}"' if position % 2 else shlex.quote(piece)
        for position, piece in enumerate(_VARIABLE.split(text))
    )
