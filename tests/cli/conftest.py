import pytest

from graphcf.cli.main import main


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Run `graphcf` in `tmp_path` and return its output. A failure raises a RuntimeError."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["graphcf", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        if exit_info.value.code:
            raise RuntimeError(exit_info.value.code)
        return capsys.readouterr().out

    return run_command
