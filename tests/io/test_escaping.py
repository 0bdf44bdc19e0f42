import pytest

from graphcf.io.escaping import escape_for_spreadsheet, escape_for_terminal


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "'=1", "-"])
def test_formula_is_escaped(text):
    assert escape_for_spreadsheet(text) == "'" + text


@pytest.mark.parametrize("text", ["007", "-5", "+4.5", "'Til Death", "a=b", ""])
def test_plain_text_is_unchanged(text):
    assert escape_for_spreadsheet(text) == text


def test_control_characters_are_escaped():
    assert escape_for_terminal("[red]é\x1b\n") == r"[red]é\x1b\n"
