"""The mapping between scorer classes and the names under which they are stored."""

import importlib
import pkgutil

from graphcf.errors import ArtifactError

_PACKAGE = "graphcf.scorers"
_CLASS_BY_NAME: dict[str, type] = {}


def get_stored_name(scorer_class: type) -> str:
    """Return the class name for a class in `graphcf.scorers`, else `module.ClassName`."""
    if scorer_class.__module__.startswith(f"{_PACKAGE}."):
        return scorer_class.__name__
    return f"{scorer_class.__module__}.{scorer_class.__name__}"


def register_scorer_class(scorer_class: type) -> None:
    """Make `scorer_class` loadable. `Scorer` calls this for every subclass."""
    _CLASS_BY_NAME[get_stored_name(scorer_class)] = scorer_class


def find_scorer_class(stored_name: str) -> type:
    """Return the class for `stored_name`, or raise `ArtifactError`.

    Only modules of `graphcf.scorers` are imported: a stored name cannot cause any other import.
    """
    module_name, _, class_name = stored_name.rpartition(".")
    if not module_name and stored_name not in _CLASS_BY_NAME:
        _import_defining_module(class_name)
    if stored_name in _CLASS_BY_NAME:
        return _CLASS_BY_NAME[stored_name]
    if not module_name:
        raise ArtifactError(f"The model has the unknown scorer {class_name!r}. Upgrade graphcf.")
    # A class that was defined in `__main__`, or has moved, is registered under another module.
    matches = [cls for name, cls in _CLASS_BY_NAME.items() if name.endswith(f".{class_name}")]
    if len(matches) != 1:
        raise ArtifactError(
            f"The model's scorer {stored_name!r} is not registered. "
            "Import the module that defines it before loading the model."
        )
    return matches[0]


def _import_defining_module(class_name: str) -> None:
    """Import this package's modules until one defines `class_name`, similar names first."""
    search_path = importlib.import_module(_PACKAGE).__path__
    module_names = [module.name for module in pkgutil.walk_packages(search_path, f"{_PACKAGE}.")]

    def is_dissimilar(module_name: str) -> bool:
        return module_name.rpartition(".")[2].replace("_", "") not in class_name.lower()

    for module_name in sorted(module_names, key=is_dissimilar):
        importlib.import_module(module_name)
        if class_name in _CLASS_BY_NAME:
            return
