"""`graphcf report` on real runs, against values computed from their recommendations."""

import csv
import json
import shutil
import statistics

import numpy as np
import pytest
from scipy.stats import ttest_rel

import graphcf
from graphcf.errors import UserError
from graphcf.io.escaping import escape_for_latex, escape_for_markdown

pytestmark = pytest.mark.slow

SMALL_DATA = {"dataset.synthetic": {"users": 200, "items": 120, "interactions": 3000}}
BPR_SETTINGS = {"trainer.max_epochs": 3, "trainer.learning_rate": 0.02, "trainer.batch_size": 600}
EASE_WEIGHTS = (0.1, 30, 3000)


@pytest.fixture(scope="module")
def run_directories(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")

    def train_run(name, model, settings):
        graphcf.train(model, folder=directory / name, settings=SMALL_DATA | settings)

    for seed in range(3):
        train_run(f"grid/bpr-{seed}", "bpr", BPR_SETTINGS | {"seed": seed})
    for weight in EASE_WEIGHTS:
        train_run(f"grid/ease-{weight}", "ease", {"model.regularisation": weight})
    train_run("grid/popularity", "popularity", {})
    train_run("other/ease", "ease", {"dataset.seed": 1})
    return directory


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def copy_run(source, target, metrics=None, **config):
    """Copy a run directory, and overwrite sections of its metrics and settings."""
    shutil.copytree(source, target)
    record = json.loads((target / "run.json").read_text())
    for key, value in config.items():
        record["config"][key] = record["config"][key] | value if isinstance(value, dict) else value
    (target / "run.json").write_text(json.dumps(record))
    (target / "metrics.json").write_text(json.dumps(read_metrics(target) | (metrics or {})))


def compute_user_recalls(run_directory, scratch_directory):
    model = graphcf.load(run_directory)
    split_directory = scratch_directory / run_directory.name
    model.export_split(split_directory)
    top_items = model.recommend(exclude="train+valid").to_dict()
    test_items = {}
    for row in csv.DictReader((split_directory / "test.csv").read_text().splitlines()):
        test_items.setdefault(row["user"], set()).add(row["item"])
    return [
        len(items & set(top_items[user])) / len(items) for user, items in sorted(test_items.items())
    ]


def test_seeds_are_pooled_with_mean_and_std(run_directories, run_report, read_report):
    (row,) = [row for row in read_report(run_directories / "grid") if row["model"] == "bpr"]
    scores = [
        read_metrics(run_directories / f"grid/bpr-{seed}")["test"]["ndcg@10"] for seed in range(3)
    ]
    mean = statistics.mean(scores)
    std = statistics.stdev(scores)
    assert row["seeds"] == "3"
    assert float(row["ndcg@10"]) == pytest.approx(mean)
    assert float(row["ndcg@10 std"]) == pytest.approx(std)
    assert f"{mean:.4f} ± {std:.4f}" in run_report(run_directories / "grid")


def test_best_row_is_selected_on_validation(run_directories, read_report, tmp_path):
    for weight, valid, test in ((0.1, 0.2, 0.9), (30, 0.3, 0.1), (3000, 0.1, 0.5)):
        metrics = {"valid": {"ndcg@10": valid}, "test": {"ndcg@10": test}}
        copy_run(run_directories / f"grid/ease-{weight}", tmp_path / str(weight), metrics)
    (row,) = read_report(tmp_path, "--best")
    assert row["setting"] == "model.regularisation=30"
    assert len(read_report(tmp_path, "--best", "--by", "model.regularisation")) == 3


def test_p_values_match_scipy(run_directories, read_report, tmp_path):
    rows = read_report(run_directories / "grid", "--baseline", "bpr", "--metric", "recall@10")
    seeds = [
        compute_user_recalls(run_directories / f"grid/bpr-{seed}", tmp_path) for seed in range(3)
    ]
    tested_rows = [row for row in rows if row["model"] != "bpr"]
    for row in tested_rows:
        name = "-".join([row["model"], *row["setting"].split("=")[1:]])
        recalls = compute_user_recalls(run_directories / "grid" / name, tmp_path)
        expected = ttest_rel(recalls, np.mean(seeds, axis=0)).pvalue
        assert float(row["recall@10 p"]) == pytest.approx(expected, rel=1e-9)
    row = min(tested_rows, key=lambda row: float(row["recall@10 p"]))
    assert float(row["recall@10 p holm"]) == pytest.approx(4 * float(row["recall@10 p"]))


def test_baseline_description_selects_setting(run_directories, read_report):
    rows = read_report(
        run_directories / "grid", "--best", "--baseline", "ease,model.regularisation=3e3"
    )
    assert [row["baseline"] for row in rows].count("ease model.regularisation=3000") == 3


def test_baseline_matches_by_setting(run_directories, read_report, tmp_path):
    for seed, size in enumerate((16, 64)):
        for name in ("reference", "candidate"):
            config = {"model": {"name": name}, "embedding": {"size": size}}
            copy_run(run_directories / f"grid/bpr-{seed}", tmp_path / f"{name}{size}", **config)
    rows = read_report(tmp_path, "--by", "embedding.size", "--baseline", "reference")
    actual = {(r["setting"], r["baseline"], r["ndcg@10 p"]) for r in rows if r["baseline"]}
    assert actual == {
        (f"embedding.size={size}", f"reference embedding.size={size}", "1.0") for size in (16, 64)
    }


def test_refit_and_genres_column_separate_rows(run_directories, read_report, tmp_path):
    source = run_directories / "grid/ease-30"
    copy_run(source, tmp_path / "a")
    copy_run(source, tmp_path / "b", refit="train+valid")
    copy_run(source, tmp_path / "c", dataset={"genres_column": "mood"})
    assert len(read_report(tmp_path)) == 3
    assert len(read_report(tmp_path, "--best")) == 2


def test_no_best_row_without_validation_set(run_directories, run_report, read_report, tmp_path):
    for weight in (0.1, 30):
        metrics = {"valid": {}, "test": {}, "activity": []}
        copy_run(run_directories / f"grid/ease-{weight}", tmp_path / str(weight), metrics)
    rows = read_report(tmp_path, "--best", "--figures", tmp_path / "figures")
    assert [row["best"] for row in rows] == ["False", "False"]
    with pytest.raises(UserError, match="matches 2 rows"):
        run_report(tmp_path, "--baseline", "ease")


def test_different_splits_are_not_pooled_or_tested(run_directories, run_report, read_report):
    rows = read_report(run_directories, "--baseline", "popularity")
    (other_row,) = [row for row in rows if row["dataset"] == "demo dataset.seed=1"]
    assert (other_row["seeds"], other_row["ndcg@10 p"]) == ("1", "")
    assert [row for row in rows if row is not other_row] == [
        row | {"dataset": "demo dataset.seed=0"}
        for row in read_report(run_directories / "grid", "--baseline", "popularity")
    ]
    assert run_report(run_directories).count("(split ") == 2


def test_duplicate_and_incomplete_runs_are_ignored(run_directories, read_report, tmp_path):
    copy_run(run_directories / "grid/bpr-0", tmp_path / "duplicate")
    copy_run(run_directories / "grid/bpr-1", tmp_path / "incomplete")
    (tmp_path / "incomplete/metrics.json").unlink()
    (row,) = read_report(
        run_directories / "grid/bpr-0", run_directories / "grid/../grid/bpr-0", tmp_path
    )
    assert (row["seeds"], row["ndcg@10 std"]) == ("1", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--baseline", "ncl"], "The models are .*popularity"),
        (["--metric", "ndcg@7"], "They have .*ndcg@10"),
        (["--by", "size"], "no run has that setting"),
        (["--format", "html"], "markdown"),
        (["--output", "metrics.json"], r"\.tex"),
        (["absent"], "not a directory"),
    ],
)
def test_invalid_argument_is_rejected(run_directories, run_report, arguments, message):
    with pytest.raises(UserError, match=message):
        run_report(run_directories / "grid", *arguments)


@pytest.mark.parametrize(("suffix", "separator"), [("md", "|"), ("tex", "&"), ("csv", ",")])
def test_output_suffix_selects_format(run_directories, run_report, tmp_path, suffix, separator):
    output = tmp_path / f"table.{suffix}"
    run_report(run_directories / "grid", "--output", output)
    counts = [line.count(separator) for line in output.read_text().splitlines() if "ease" in line]
    assert counts == [counts[0]] * 3
    assert counts[0] > 0


def test_file_name_is_escaped_and_protected(run_report, read_report, tmp_path):
    path = tmp_path / "=$a_b$ 100% <i>|.csv"
    rows = [f"u{user},i{(user + step) % 9}\n" for user in range(9) for step in range(5)]
    path.write_text("user,item\n" + "".join(rows))
    graphcf.train("popularity", path, folder=tmp_path / "run")
    assert read_report(tmp_path)[0]["dataset"] == "'" + path.name
    assert r"=\$a\_b\$ 100\% $<$i$>$$|$.csv" in run_report(tmp_path, "--format", "latex")
    assert r"=\$a_b\$ 100% \<i>\|.csv" in run_report(tmp_path, "--format", "markdown")
    with pytest.raises(UserError, match="is an input"):
        run_report(tmp_path, "--output", path)
    assert escape_for_markdown("_a_ [b](c)") == r"\_a\_ \[b\](c)"
    assert escape_for_latex(r"\input{a}") == r"\textbackslash{}input\{a\}"


def test_figures_plot_run_metrics(run_directories, run_report, tmp_path, monkeypatch):
    lines = {}

    def record_lines(figure, path, **_):
        lines[path.stem] = figure.axes[0].lines

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", record_lines)
    run_report(run_directories / "grid", "--figures", tmp_path)
    histories = [read_metrics(run_directories / f"grid/bpr-{seed}")["history"] for seed in range(3)]
    curves = [[epoch["valid/ndcg@10"] for epoch in history] for history in histories]
    assert lines["learning-curves"][0].get_ydata() == pytest.approx(np.mean(curves, axis=0))
    assert len(lines["accuracy-against-time"]) == 3
    assert len(lines["accuracy-by-activity"]) == 3
    scores = [
        read_metrics(run_directories / f"grid/ease-{w}")["valid"]["ndcg@10"] for w in EASE_WEIGHTS
    ]
    assert list(lines["sensitivity-model.regularisation"][0].get_ydata()) == pytest.approx(scores)
