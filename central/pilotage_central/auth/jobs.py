"""A job as a caller. Its token is good from the attempt's start to its end."""

import hmac

from pilotage_central.scheduler.work import Job
from pilotage_central.service import Central
from pilotage_common.errors import UnauthenticatedError, UnreachableError
from pilotage_common.job_tokens import attempt_of, job_token


def calling_job(central: Central, token: str) -> Job:
    if job := central.scheduler.attempts.get(attempt_of(token) or -1):
        link = central.links.get(job.attempt.pilot)
        if link is None:
            raise UnreachableError("the job's pilot is away from central: try again")
        expected = job_token(link.secret, job.attempt.token)
        if hmac.compare_digest(token.encode(errors="replace"), expected.encode()):
            return job
    raise UnauthenticatedError("this is not the token of an attempt that is running")
