"""The error for input that can be read once a `dataset` setting is supplied."""

from graphcf.errors import DataError


class SettingRequiredError(DataError):
    """Keeps the problem and the hint apart, for callers that have no `dataset` settings."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem, hint)
        self.problem = problem
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.problem} {self.hint}"
