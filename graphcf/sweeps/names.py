"""Directory names derived from the overrides, so that a repeated command finds its runs."""

import hashlib
import re

_MAX_NAME_LENGTH = 160
_MAX_VALUE_LENGTH = 24
_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_.,=+~@-]+")


def compute_digest(text: str, length: int = 8) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]


def build_job_name(overrides: str) -> str:
    """Return a job's directory name, from its sorted, comma-separated `overrides`.

    If they are too long or unsafe for a file name, they are abbreviated and followed by a digest.
    """
    if len(overrides) <= _MAX_NAME_LENGTH and not _UNSAFE_CHARACTERS.search(overrides):
        return overrides or "defaults"
    abbreviation = ",".join(map(_abbreviate_override, overrides.split(",")))
    prefix = _UNSAFE_CHARACTERS.sub("_", abbreviation)[:_MAX_NAME_LENGTH]
    return f"{prefix}-{compute_digest(overrides)}"


def _abbreviate_override(override: str) -> str:
    key, _, value = override.partition("=")
    try:
        value = value if value.isdigit() else f"{float(value):.3g}"
    except ValueError:
        value = re.split(r"[/\\]", value.strip("'\""))[-1][:_MAX_VALUE_LENGTH]
    return f"{key.split('.')[-1]}={value}"
