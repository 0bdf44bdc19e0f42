"""Check that the optional package behind a setting is installed."""

from importlib.util import find_spec

from graphcf.errors import MissingDependencyError

# gensim 4.4 has no wheel for Python 3.14, and its source distribution does not build.
_INSTALL_GENSIM = "`conda install -c conda-forge gensim`"
_INSTALL_COMMANDS = {
    "gensim": _INSTALL_GENSIM,
    "pecanpy": f"{_INSTALL_GENSIM}, then `pip install '.[pecanpy]'` in the graphcf checkout",
}


def require_package(package: str, setting: str, alternative: str) -> None:
    """Raise a `MissingDependencyError` if `package` is not installed. It is not imported.

    Args:
        package: `gensim` or `pecanpy`.
        setting: The override that needs the package.
        alternative: An override that does not need it.
    """
    if find_spec(package) is None:
        raise MissingDependencyError(
            f"{setting} requires {package}, which is not installed. "
            f"Run {_INSTALL_COMMANDS[package]}, or set {alternative}."
        )
