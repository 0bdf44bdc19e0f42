"""API keys, and the rule that only a loopback address may be served without one."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from hmac import compare_digest

from graphcf.errors import ConfigError

API_KEY_VARIABLE = "GRAPHCF_API_KEY"
WRITE_KEY_VARIABLE = "GRAPHCF_WRITE_KEY"
PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")
WRITE_PATHS = ("/events", "/items", "/users")


def is_loopback_host(host: str) -> bool:
    """Return whether the name or address `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class ApiKeys:
    """The keys that requests must present. An empty key is not set.

    Attributes:
        api_key: Grants reads, and writes unless there is a `write_key`.
        write_key: Grants reads, writes and erasure.
    """

    api_key: bytes = field(default=b"", repr=False)
    write_key: bytes = field(default=b"", repr=False)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str], host: str) -> "ApiKeys":
        """Return the keys in `environment`, or raise `ConfigError` if `host` needs one."""
        api_key = environment.get(API_KEY_VARIABLE, "").strip()
        write_key = environment.get(WRITE_KEY_VARIABLE, "").strip()
        if not api_key and not is_loopback_host(host):
            raise ConfigError(
                f"--host {host!r} is not a loopback address, so it requires an API key. "
                f"Set the environment variable {API_KEY_VARIABLE}."
            )
        return cls(api_key.encode(), write_key.encode())

    def check_request(self, path: str, headers: Mapping[bytes, bytes]) -> tuple[int, str] | None:
        """Return the status and the message with which to reject a request, or None to allow it."""
        is_write = path.rstrip("/") in WRITE_PATHS
        required_key = (is_write and self.write_key) or self.api_key
        if path in PUBLIC_PATHS:
            return None
        if not required_key:
            # A web page can point its own domain at 127.0.0.1, but cannot change this header.
            if _is_loopback_authority(headers.get(b"host", b"localhost")):
                return None
            return 403, f"The Host header is not a loopback address. Set {API_KEY_VARIABLE}."
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        key = token if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
        if key and (compare_digest(key, required_key) or compare_digest(key, self.write_key)):
            return None
        if key and compare_digest(key, self.api_key):
            return 403, f"Writes and erasure require the key in {WRITE_KEY_VARIABLE}."
        return 401, "Expected a valid API key in the header `Authorization: Bearer KEY`."


@lru_cache(maxsize=16)
def _is_loopback_authority(authority: bytes) -> bool:
    host = re.sub(r":\d+$", "", authority.decode("latin-1"))
    return is_loopback_host(host.strip("[]"))
