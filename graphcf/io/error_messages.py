"""The one-line description of an exception, for exit messages and job statuses."""

from graphcf.errors import UserError
from graphcf.io.atomic import PARTIAL_SUFFIX

# Exceptions that the user can correct, and that are therefore reported without a traceback.
EXPECTED_ERRORS = (UserError, OSError)


def describe_error(error: BaseException) -> str:
    """Return the message of `error`, after its type unless it is one of `EXPECTED_ERRORS`."""
    if isinstance(error, OSError) and error.filename:
        return f"{str(error.filename).removesuffix(PARTIAL_SUFFIX)}: {error.strerror}"
    if isinstance(error, EXPECTED_ERRORS):
        return str(error)
    return f"{type(error).__name__}: {error}"
