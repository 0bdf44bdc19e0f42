import json
from pathlib import Path

import pytest

from graphcf.cli.summary import format_metrics


def build_section(value):
    return {"recall@10": 2 * value, "ndcg@10": value, "hit@10": 3 * value}


def test_temporal_summary_layout():
    cutoffs = {"valid_start": "2024-01-01", "test_start": "2024-02-01", "test_end": "2024-03-01"}
    parts = [
        {"name": "ease", "valid_ndcg@10": 0.11, "used": True},
        {"name": "trending", "valid_ndcg@10": None, "used": False},
    ]
    metrics = {
        "dataset": {"split": "global_time", "cutoffs": cutoffs},
        "model": {"name": "auto", "parts": parts},
        "test": build_section(0.12),
        "confidence": {"ndcg@10": [0.1, 0.14]},
        "test_repeats": build_section(0.3),
        "test_new_users": {},
        "test_cold_items": build_section(0.01),
        "popularity": build_section(0.02),
        "baselines": {
            "trending": {"test": build_section(0.05), "test_repeats": build_section(0.1)}
        },
        "window": {"users": 900, "new_users": 120, "items": 2500, "new_items": 31, "events": 12345},
    }
    assert format_metrics(metrics).splitlines() == [
        "Test NDCG@10, items new to the user:  0.1200 (95% confidence interval 0.1000 to 0.1400)",
        "  with repeats:                       0.3000",
        "  cold items:                         0.0100",
        "Test window: 2024-02-01 to 2024-03-01, 12,345 events. Validation from 2024-01-01.",
        "Unknown at the cutoff: 120 of its 900 users, 31 of its 2,500 items.",
        "",
        "Test        ndcg@10  recall@10  hit@10  ndcg@10 with repeats",
        "auto         0.1200     0.2400  0.3600                0.3000",
        "trending     0.0500     0.1000  0.1500                0.1000",
        "popularity   0.0200     0.0400  0.0600                     -",
        "",
        "Part      valid ndcg@10  used",
        "ease             0.1100  yes",
        "trending              -  no",
    ]


@pytest.mark.slow
def test_train_prints_summary(run_cli):
    rows = [f"u{user},i{(user + step) % 30}\n" for user in range(40) for step in range(10)]
    Path("events.csv").write_text("user,item\n" + "".join(rows))
    command = ["train", "model=popularity", "dataset=file", "dataset.path=events.csv"]
    output = run_cli(*command, "hydra.run.dir=run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    recall = metrics["test"]["recall@10"]
    assert output.splitlines()[2].split()[:2] == ["popularity", f"{recall:.4f}"]
    assert f"interval {metrics['confidence']['ndcg@10'][0]:.4f} to" in output
    assert "Saved in " in output
    assert "No test metrics" in run_cli(*command, "dataset.test_share=0")
    assert "each user's last event" in run_cli(*command, "dataset.split=leave_last")
