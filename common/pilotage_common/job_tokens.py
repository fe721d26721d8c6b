"""A job's token. Its pilot and central both derive it, so it costs no message and no row."""

import hmac

PREFIX = "job."


def job_token(pilot_secret: bytes, attempt: int) -> str:
    proof = hmac.digest(pilot_secret, b"job token %d" % attempt, "sha256").hex()
    return f"{PREFIX}{attempt:016x}.{proof}"


def attempt_of(token: str) -> int | None:
    try:
        return int(token.removeprefix(PREFIX)[:16], 16)
    except ValueError:
        return None
