"""Every key in the store. Values are MessagePack, and numbers in keys are padded to sort.

A change here, or one to a stored struct that old rows would not decode as, needs a new FORMAT
and a migration.
"""

FORMAT = 1
FORMAT_KEY = b"format"
LAST_ID = b"last-id"

OPEN = b"open/"  # unfinished submissions
NEWEST = b"newest/"
ENDED = b"ended/"
PILOTS = b"pilot/"
USERS = b"user/"
CREDENTIALS = b"credential/"
FACTS = b"fact/"  # what the policy has learned or been told
CATALOGUE = b"catalogue"  # followed by a file's absolute name
DEPOSITS = b"deposit/"  # by owner: a nonce, and their storage credentials sealed with it
DAMAGED = b"damaged/"  # rows that would not decode, set aside under their old keys

_LAST_NUMBER = 10**12 - 1


def number(key: bytes) -> int:
    return int(key[key.rindex(b"/") + 1 :])


def submission(id: int) -> bytes:
    """The prefix of the five kinds of row that follow, and of `use`."""
    return b"s/%012d/" % id


def head(id: int) -> bytes:
    return b"s/%012d/head" % id


def parts(id: int) -> bytes:
    return b"s/%012d/parts" % id


def progress(id: int, position: int) -> bytes:
    return b"s/%012d/progress/%06d" % (id, position)


def live_job(id: int, index: int) -> bytes:
    return b"s/%012d/live/%09d" % (id, index)


def ended_job(id: int, index: int) -> bytes:
    """Outdated while the job also has a `live_job` row."""
    return b"s/%012d/ended/%09d" % (id, index)


def siblings(key: bytes) -> bytes:
    return key[: key.rindex(b"/") + 1]


def use(id: int, digest: str) -> bytes:
    return b"s/%012d/use/%s" % (id, digest.encode())


def user_of_file(owner: str, digest: str, id: int) -> bytes:
    return b"file/%s/%s/%012d" % (owner.encode(), digest.encode(), id)


def open_submission(id: int) -> bytes:
    return OPEN + b"%012d" % id


def ended_submission(ended_at: float, id: int) -> bytes:
    return ENDED + b"%012d/%012d" % (ended_at, id)


def newest(owner: str, id: int) -> bytes:
    """An owner's submissions, latest first. The owner "*" has everyone's."""
    return NEWEST + b"%s/%012d" % (owner.encode(), _LAST_NUMBER - id)


def newest_id(key: bytes) -> int:
    return _LAST_NUMBER - number(key)


def request(owner: str, key: str) -> bytes:
    return b"request/%s/%s" % (owner.encode(), key.encode())
