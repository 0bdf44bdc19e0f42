"""Test each paper's claims on the recorded runs. A row is a claim, its verdict and the results."""

from collections.abc import Iterable, Iterator
from statistics import mean
from typing import NamedTuple

from scipy.stats import ttest_ind

from experiments.common import Job, ResultStore
from experiments.item_graph2vec.common import BIAS_OVERRIDES, open_result_store
from experiments.item_graph2vec.common import DATASETS as ITEM_DATASETS
from experiments.papers.cells import (
    NOT_RUN,
    get_paper_job,
    get_scores,
    load_item_vector_record,
    load_seed_records,
    replace_seed,
)
from experiments.papers.grids import Grid, get_large_embedding
from experiments.papers.published import ITEM_GRAPH2VEC, LORA_NCL
from graphcf.artifacts.per_user import load_per_user
from graphcf.artifacts.run_directory import is_complete
from graphcf.evaluation.significance import compute_paired_p_value

ABLATION_OVERLAYS = {
    "complete": "whole_lora_ncl",
    "random initialization, 60 epochs": "without_svd",
    "without Eq. 21": "without_eq21",
}
SIGNIFICANCE_LEVEL = 0.05


class Outcome(NamedTuple):
    """Whether one comparison supports a claim, and its values as text.

    Attributes:
        has_claimed_sign: The difference is in the claim's direction, significant or not.
    """

    is_supported: bool
    description: str
    has_claimed_sign: bool = False


def format_claim(claim: str, outcomes: Iterable[Outcome | None]) -> list[str]:
    """Return the table row of `claim`. An outcome of None has not been run."""
    measured = [outcome for outcome in outcomes if outcome is not None]
    supported_count = sum(outcome.is_supported for outcome in measured)
    if not measured:
        verdict = NOT_RUN
    elif supported_count == len(measured):
        verdict = "held"
    elif supported_count > 0:
        verdict = "in part"
    elif all(outcome.has_claimed_sign for outcome in measured):
        verdict = "not significant"
    else:
        verdict = "did not hold"
    return [claim, f"**{verdict}**", "; ".join(outcome.description for outcome in measured)]


def compare_jobs(p_values: ResultStore, label: str, job: Job, baseline: Job) -> Outcome | None:
    """Test whether `job` has a higher mean test NDCG@10 than `baseline`.

    The difference must be significant in each test that the records allow: a paired t-test over
    users, and a t-test over the seeds. That is Welch's if both jobs have several seeds. If only one
    has, it is Student's, which assumes the same variance for the other.

    Returns:
        None unless both jobs are recorded on the same split. A gain without a test is
        reported, but does not support the claim.
    """
    records = load_seed_records(job)
    baseline_records = load_seed_records(baseline)
    if not records or not baseline_records or records[0]["split"] != baseline_records[0]["split"]:
        return None
    scores = get_scores(records, "ndcg@10")
    baseline_scores = get_scores(baseline_records, "ndcg@10")
    user_p_values = [
        _load_user_p_value(p_values, replace_seed(job, seed), replace_seed(baseline, seed), [*pair])
        for seed, pair in enumerate(zip(scores, baseline_scores, strict=False))
    ]
    tests = {}
    if recorded_p_values := [p_value for p_value in user_p_values if p_value is not None]:
        tests["users"] = recorded_p_values[0]
    seed_counts = len(scores), len(baseline_scores)
    if max(seed_counts) > 1:
        tests["seeds"] = ttest_ind(scores, baseline_scores, equal_var=1 in seed_counts).pvalue
    is_higher = mean(scores) > mean(baseline_scores)
    test_text = ", ".join(f"{name} {_format_p_value(p_value)}" for name, p_value in tests.items())
    is_significant = bool(tests) and all(p < SIGNIFICANCE_LEVEL for p in tests.values())
    test_text = test_text or "one seed, no test"
    return Outcome(
        is_higher and is_significant,
        f"{label}: {mean(scores):.4f} against {mean(baseline_scores):.4f} ({test_text})",
        has_claimed_sign=is_higher,
    )


def _load_user_p_value(
    p_values: ResultStore, job: Job, baseline: Job, scores: list[float]
) -> float | None:
    """Return the recorded p-value for these `scores`. Two complete run directories update it."""
    key = f"{job.key} against {baseline.key}"
    if is_complete(job.run_directory) and is_complete(baseline.run_directory):
        p_value = compute_paired_p_value(
            load_per_user(job.run_directory)["ndcg@10"],
            load_per_user(baseline.run_directory)["ndcg@10"],
        )
        p_values.write_record(key, {"scores": scores, "p": p_value})
    record = p_values.read_records().get(key)
    return record["p"] if record and record["scores"] == scores else None


def _format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def select_ncl_job(dataset: str, embedding: str) -> Job:
    """Return the job of `ncl` with the best validation NDCG@10: the paper's, or a tuned one."""
    paper_job = get_paper_job("ncl", dataset, embedding)
    tuned_jobs = [
        job for job in Grid("tuned_ncl", dataset).jobs if f"embedding={embedding}" in job.overrides
    ]

    def get_valid_score(job: Job) -> float:
        return mean(get_scores(load_seed_records(job), "ndcg@10", "valid") or [0])

    return max([paper_job, *tuned_jobs], key=get_valid_score)


def iterate_lora_ncl_claims(p_values: ResultStore) -> Iterator[list[str]]:
    """Yield a table row for each claim of the LoRA-NCL paper."""

    def compare_large_model(baseline_model: str) -> list[Outcome | None]:
        label_prefix = "" if baseline_model == "lora_ncl" else f"`{baseline_model}`, "
        return [
            compare_jobs(
                p_values,
                label_prefix + dataset,
                get_paper_job("lora_ncl", dataset, get_large_embedding(dataset)),
                get_paper_job(baseline_model, dataset),
            )
            for dataset in LORA_NCL
        ]

    equal_size_outcomes = [
        compare_jobs(
            p_values,
            f"{dataset}, d = {embedding.removeprefix('d')}",
            get_paper_job("lora_ncl", dataset, embedding),
            select_ncl_job(dataset, embedding),
        )
        for dataset in LORA_NCL
        for embedding in ("d64", get_large_embedding(dataset))
    ]
    complete_job = Grid("whole_lora_ncl", "ml-1m").jobs[0]
    random_init_job = Grid("without_svd", "ml-1m").jobs[0]
    no_eq21_job = Grid("without_eq21", "ml-1m").jobs[0]

    yield format_claim(
        "At d = 256 it beats NGCF and SGL at d = 64",
        compare_large_model("ngcf") + compare_large_model("sgl"),
    )
    yield format_claim("At d = 256 it beats NCL at d = 64", compare_large_model("ncl"))
    yield format_claim("It beats NCL at the same embedding size", equal_size_outcomes)
    yield format_claim("d = 256 beats d = 64", compare_large_model("lora_ncl"))
    yield format_claim("That gain is 4.6 points of NDCG@50 on MovieLens", [_check_ndcg50_gain()])
    yield format_claim(
        "SVD initialization speeds up convergence",
        [_check_convergence(complete_job, random_init_job)],
    )
    yield format_claim(
        "Eq. 21 improves the prototypes",
        [compare_jobs(p_values, "with and without", complete_job, no_eq21_job)],
    )


def _check_ndcg50_gain() -> Outcome | None:
    large_scores, small_scores = (
        get_scores(load_seed_records(get_paper_job("lora_ncl", "ml-1m", embedding)), "ndcg@50")
        for embedding in ("d256", "d64")
    )
    if not large_scores or not small_scores:
        return None
    gain = mean(large_scores) - mean(small_scores)
    return Outcome(
        gain > 0.04, f"{100 * gain:.1f} points. The paper's 0.2851 at d = 64 is probably a typo"
    )


def _check_convergence(svd_job: Job, random_init_job: Job) -> Outcome | None:
    pairs = list(zip(load_seed_records(svd_job), load_seed_records(random_init_job), strict=False))
    if not pairs:
        return None
    svd_scores = [svd["valid"]["ndcg@10"] for svd, _ in pairs]
    random_scores = [max(random["curve"][: svd["best_epoch"]]) for svd, random in pairs]
    best_epoch = mean(svd["best_epoch"] for svd, _ in pairs)
    return Outcome(
        min(svd_scores) > max(random_scores),
        f"validation NDCG@10 is {mean(svd_scores):.3f} at epoch {best_epoch:.0f}; with random "
        f"initialization and the same loss weights, {mean(random_scores):.3f} by then",
    )


def iterate_item_graph2vec_claims() -> Iterator[list[str]]:
    """Yield a table row for each claim of the Item-Graph2vec paper."""
    precision_outcomes = []
    speed_outcomes = []
    for dataset in (*ITEM_DATASETS, *ITEM_GRAPH2VEC):
        record = load_item_vector_record("item_graph2vec", dataset)
        baseline = load_item_vector_record("item2vec", dataset)
        if record and baseline:
            precision_outcomes.append(
                _compare_precision(
                    dataset, record["genre"]["precision@10"], baseline["genre"]["precision@10"]
                )
            )
            speedup = baseline["seconds"]["fit"] / record["seconds"]["fit"]
            speed_outcomes.append(Outcome(speedup > 2.5, f"{dataset}: {speedup:.2f} times as fast"))
    yield format_claim("Its neighbors share a genre more often than Item2vec's", precision_outcomes)
    yield format_claim("It trains about three times as fast as Item2vec", speed_outcomes)
    yield format_claim("Its time hardly grows with the users", [_check_time_growth()])
    yield format_claim(
        "p = 1, q = 0.001 is the best of its three settings", map(_check_best_bias, ITEM_DATASETS)
    )


def _compare_precision(dataset: str, precision: float, baseline_precision: float) -> Outcome:
    description = f"{dataset}: {precision:.3f} against {baseline_precision:.3f}"
    return Outcome(precision > baseline_precision, description)


def _check_time_growth() -> Outcome:
    records = open_result_store("synthetic").read_records()

    def compute_growth(model: str) -> float:
        large_record = records[f"{model} users=50000 items=1000 density=0.01"]
        small_record = records[f"{model} users=10000 items=1000 density=0.01"]
        return large_record["cpu_seconds"] / small_record["cpu_seconds"]

    growth = compute_growth("item_graph2vec")
    baseline_growth = compute_growth("item2vec")
    return Outcome(
        growth < 1.5 < baseline_growth,
        f"five times the users take {growth:.1f} times as long, and {baseline_growth:.1f} for "
        "Item2vec",
    )


def _check_best_bias(dataset: str) -> Outcome:
    records = open_result_store("quality").read_records()
    precisions = [
        records[" ".join([dataset, "item_graph2vec", *overrides])]["genre"]["precision@10"]
        for overrides in BIAS_OVERRIDES.values()
    ]
    return _compare_precision(dataset, precisions[0], max(precisions[1:]))
