"""The built wheel, installed outside the checkout, with this environment's dependencies."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGES = ("graphcf", "lora_ncl", "itemgraph2vec")


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
def test_installed_wheel_trains_and_recommends_outside_checkout(tmp_path):
    environment_directory = tmp_path / "venv"
    working_directory = tmp_path / "work"
    working_directory.mkdir()
    venv.create(environment_directory, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", dict.fromkeys(["base", "platbase"], environment_directory))
    python = Path(paths["scripts"], "python")
    graphcf = Path(paths["scripts"], "graphcf")
    uv = [sys.executable, "-m", "uv", "--offline", "--no-cache"]
    build_options = ["--wheel", "--no-build-isolation", "--python", sys.executable]
    run_command(*uv, "build", *build_options, "--out-dir", tmp_path, CHECKOUT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    run_command(*uv, "pip", "install", "--python", python, "--no-deps", wheel, cwd=tmp_path)
    # The .pth files of a directory that a .pth file names are skipped, so the checkout is hidden.
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    code = f"for name in {PACKAGES}: print(__import__(name).__file__)"
    origins = run_command(python, "-c", code, cwd=working_directory).splitlines()
    assert [Path(origin).is_relative_to(environment_directory) for origin in origins] == [True] * 3

    rows = [f"u{user},i{(user + step) % 30}\n" for user in range(40) for step in range(10)]
    (working_directory / "clicks.csv").write_text("user,item\n" + "".join(rows))
    overrides = ["model=popularity", "dataset=file", "dataset.path=clicks.csv"]
    run_command(graphcf, "train", *overrides, cwd=working_directory)
    (run_directory,) = (working_directory / "runs").iterdir()
    (working_directory / "clicks.csv").unlink()
    output = run_command(graphcf, "recommend", run_directory, "--user=u0", "-k99", cwd=tmp_path)
    items = {row.split(",")[1] for row in output.split()[1:]}
    assert items == {f"i{item}" for item in range(10, 30)}
