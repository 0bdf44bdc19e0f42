import csv
import re
import shlex
from pathlib import Path

import pytest

from graphcf.cli.main import main

TUTORIAL = Path(__file__).resolve().parents[1] / "docs" / "tutorial.md"


@pytest.mark.slow
def test_tutorial_runs_and_recommends_each_users_genre(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(encoding="utf-8"), re.DOTALL)
    output_by_command = {}
    for language, code in blocks:
        if language == "python":
            exec(code, {})
            continue
        for command in code.splitlines():
            capsys.readouterr()
            monkeypatch.setattr("sys.argv", shlex.split(command))
            try:
                main()
            except SystemExit as system_exit:
                assert not system_exit.code, command
            output_by_command[command] = capsys.readouterr().out

    with Path("lists.csv").open() as file:
        top_rows = [row for row in csv.DictReader(file) if row["rank"] == "1"]
    expected_genres = {f"u{user}": user % 4 for user in range(200)}
    assert {row["user"]: int(row["item"][1:]) // 20 for row in top_rows} == expected_genres
    outputs = [output for command, output in output_by_command.items() if "b21" in command]
    assert [output.count("Cycling") for output in outputs] == [5, 5]
