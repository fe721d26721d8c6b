"""Errors that users see. Only the edges turn them into an HTTP status or an exit code."""


class PilotageError(Exception):
    """The message says what happened and what to try next."""


class InvalidError(PilotageError):
    """The call, a setting or a job file is wrong."""


class RefusedError(PilotageError):
    """The request is well formed, but will not be carried out."""


class UnauthenticatedError(RefusedError):
    """The credential is missing, unknown or revoked."""


class ForbiddenError(RefusedError):
    """The caller's role does not allow this."""


class NotFoundError(RefusedError):
    """There is no such thing, or it is someone else's."""


class UnreachableError(PilotageError):
    """Central does not answer."""


HTTP_STATUS: dict[type[PilotageError], int] = {
    InvalidError: 400,
    UnauthenticatedError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    RefusedError: 409,
    UnreachableError: 503,
}
