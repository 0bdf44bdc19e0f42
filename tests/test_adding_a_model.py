import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

GUIDE = (Path(__file__).resolve().parents[1] / "docs" / "adding-a-model.md").read_text("utf-8")


@pytest.mark.slow
def test_documented_plugin_trains_and_serves(tmp_path):
    for name, text in re.findall(r"`(\S+)`:\n\n```\w+\n(.*?)```", GUIDE, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (commands,) = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
    search_path = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]
    environment = os.environ | {"PATH": search_path}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)

    metrics = json.loads((tmp_path / "runs/hinge/metrics.json").read_text())
    assert metrics["test"]["ndcg@10"] > 2 * metrics["popularity"]["ndcg@10"]
    assert {"loss/hinge", "loss/l2"} < set(metrics["history"][0])
    rows = list(csv.DictReader((tmp_path / "lists.csv").read_text().splitlines()))
    assert len(rows) == 10 * 2000
