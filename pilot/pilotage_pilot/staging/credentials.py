"""An owner's storage credentials, as files in their job's folder that stay up to date."""

import os
import time
from contextlib import suppress
from pathlib import Path

from pilotage_common.credentials import Deposits, Kind

VARIABLES = {
    Kind.TOKEN: "BEARER_TOKEN_FILE",
    Kind.PROXY: "X509_USER_PROXY",
    Kind.SECRET: "PILOTAGE_SECRET_FILE",
}


def file_name(kind: Kind) -> str:
    return f".pilotage-{kind}"


def expired(deposits: Deposits) -> str:
    """Says which has expired, if one has."""
    ended = (
        f"its owner's {each.kind} has expired" for each in deposits if each.expired(time.time())
    )
    return next(ended, "")


class CredentialFiles:
    """Holds the folder open from before the job starts, so no link can lead a renewal elsewhere."""

    def __init__(self, folder: Path, user: tuple[int, int] | None) -> None:
        self._folder, self._user = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), user

    def write(self, deposits: Deposits) -> None:
        """A reader sees the old credential or the new, never a part."""
        folder, values = self._folder, {each.kind: each.value for each in deposits}
        for kind, value in values.items():
            partial = f"{file_name(kind)}-{os.urandom(8).hex()}"
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(partial, flags, 0o600, dir_fd=folder), "wb") as file:
                file.write(value.encode())
                if self._user:
                    os.fchown(file.fileno(), *self._user)
            os.rename(partial, file_name(kind), src_dir_fd=folder, dst_dir_fd=folder)
        for kind in VARIABLES.keys() - values.keys():
            with suppress(OSError):
                os.unlink(file_name(kind), dir_fd=folder)

    def close(self) -> None:
        """Removes them, so that no output pattern can return them."""
        self.write(())
        os.close(self._folder)
