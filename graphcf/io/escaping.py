"""Escaping of ids and titles, so that no output format interprets them."""

import re
import unicodedata
from urllib.parse import quote

# A formula prefix. Matching it after apostrophes too makes the escaping reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")
_CONTROL_CATEGORIES = ("Cc", "Zl", "Zp")  # with the line and paragraph separators
_MARKDOWN = re.compile(r"[\\`*\[\]|~$&#]|<(?! )|:(?=//)|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "[": "{[}", "*": "{*}"}  # after \\, LaTeX parses [ and * as arguments
)


def escape_for_spreadsheet(text: str) -> str:
    """Return `text` with a leading apostrophe if a spreadsheet would parse it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def escape_for_word2vec(text: str) -> str:
    """Return `text` with whitespace and % percent-encoded; `urllib.parse.unquote` reverses it."""
    return re.sub(r"[\s%]", lambda match: quote(match[0]), text)


def escape_for_terminal(text: str) -> str:
    """Return `text` with its control characters and line breaks as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _CONTROL_CATEGORIES else c for c in text
    )


def escape_for_markdown(text: str) -> str:
    """Return `text` with backslashes before markup, HTML, links and table delimiters."""
    return _MARKDOWN.sub(r"\\\g<0>", escape_for_terminal(text))


def escape_for_latex(text: str) -> str:
    """Return `text` with LaTeX's special characters replaced by commands."""
    return escape_for_terminal(text).translate(_LATEX)
