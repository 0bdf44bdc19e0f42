"""Generate the reference pages in this directory from the code: `make reference`."""

import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer.main import get_command
from typer.testing import CliRunner

import graphcf
from graphcf import errors
from graphcf.cli.main import app
from graphcf.config import CONFIG_DIR
from graphcf.serving.recommendations import Recommendations

_PAGE_WIDTH = 100
_CONFIG_PATTERNS = {
    "General": ["config.yaml"],
    "Data sets": ["dataset/base.yaml"],
    "Models": ["model/*.yaml", "model/*/*.yaml"],
    "Launchers and searches": ["launcher/*.yaml", "search/*.yaml"],
}


def render_api() -> list[str]:
    """Return the blocks of api.md: the public functions, classes and exceptions."""
    blocks = []
    for name in ("train", "load"):
        blocks += _render_function(f"## graphcf.{name}", getattr(graphcf, name))
    for public_class in (graphcf.Recommender, Recommendations):
        blocks += [f"## {public_class.__name__}", _render_docstring(public_class)]
        for name, member in vars(public_class).items():
            heading = f"### {public_class.__name__}.{name}"
            if name.startswith("_"):
                continue
            if isinstance(member, property):
                blocks += [heading, _render_docstring(member)]
            elif inspect.isfunction(member):
                blocks += _render_function(heading, member)
    rows = [
        f"| `{name}` | `{error_class.__base__.__name__}` | {inspect.getdoc(error_class)} |"
        for name, error_class in vars(errors).items()
        if inspect.isclass(error_class) and error_class.__base__
    ]
    table = "\n".join(["| class | base | meaning |", "|---|---|---|", *rows])
    return [*blocks, "## graphcf.errors", table]


def render_configuration() -> list[str]:
    """Return the blocks of configuration.md: the files of conf/, with their comments."""
    blocks = [
        "Override a value as `KEY=VALUE`. A model also has the keys of the files in its "
        "`defaults`. [Training](../training.md#settings) gives the order of precedence."
    ]
    for title, patterns in _CONFIG_PATTERNS.items():
        blocks.append(f"## {title}")
        for path in (path for pattern in patterns for path in sorted(CONFIG_DIR.glob(pattern))):
            text = path.read_text(encoding="utf-8").removeprefix("# @package _global_\n")
            heading = f"### conf/{path.relative_to(CONFIG_DIR).as_posix()}"
            blocks += [heading, f"```yaml\n{text.strip()}\n```"]
    return blocks


def render_cli() -> list[str]:
    """Return the blocks of cli.md: each subcommand's `--help`."""
    blocks = []
    for name in get_command(app).commands:  # type: ignore[attr-defined]
        result = CliRunner().invoke(
            app, [name, "--help"], prog_name="graphcf", terminal_width=_PAGE_WIDTH
        )
        blocks += [f"## graphcf {name}", f"```text\n{result.stdout.strip()}\n```"]
    return blocks


def render_pages() -> dict[Path, str]:
    """Return the text of each page, by its path."""
    pages = {
        "api.md": ("Python API", render_api),
        "configuration.md": ("Configuration", render_configuration),
        "cli.md": ("Command line", render_cli),
    }
    notice = "Generated from the code by `make reference`."
    return {
        Path(__file__).with_name(name): "\n\n".join([f"# {title}", notice, *render_blocks()]) + "\n"
        for name, (title, render_blocks) in pages.items()
    }


def _render_function(heading: str, function: Callable) -> list[str]:
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    call = function.__name__ + str(inspect.Signature(parameters))
    call = textwrap.fill(call, _PAGE_WIDTH, subsequent_indent="    ")
    return [heading, f"```text\n{call}\n```", _render_docstring(function)]


def _render_docstring(member: Any) -> str:
    """Return a Google-style docstring as Markdown, with a list for each section."""
    text = re.sub(r"\n {8,}", " ", inspect.getdoc(member) or "")
    text = re.sub(r"^ {4}(\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}", "", text, flags=re.MULTILINE)
    return re.sub(r"^(\w+):$", r"**\1**\n", text, flags=re.MULTILINE)


if __name__ == "__main__":
    for page_path, page_text in render_pages().items():
        page_path.write_text(page_text, encoding="utf-8")
