"""Turn the exceptions that a user can correct into an exit message."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from graphcf.io.error_messages import EXPECTED_ERRORS, describe_error


@contextmanager
def exit_on_error() -> Iterator[None]:
    """On one of `EXPECTED_ERRORS`, print its message without a traceback, and exit with 1."""
    try:
        yield
    except EXPECTED_ERRORS as error:
        sys.exit(f"Error: {describe_error(error)}")
