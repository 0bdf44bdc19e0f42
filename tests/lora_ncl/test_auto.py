import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array, eye_array

import graphcf
from graphcf.config import compose_config
from graphcf.data.events import Events
from graphcf.data.histories import Histories
from graphcf.data.partitioning import build_split
from graphcf.data.synthetic import synthetic_split
from graphcf.data.synthetic_shop import generate_shop_events
from graphcf.evaluation.ranking_metrics import build_queries, evaluate_scorer
from graphcf.ranking.top_k import rank_items
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights, Queries
from graphcf.scorers.serialization import decode_value, encode_value
from graphcf.scorers.temporal_ranker import TemporalRanker
from lora_ncl.auto import temporal
from lora_ncl.auto.examples import Examples, build_examples, sample_by_priority
from lora_ncl.auto.ranker import find_unhelpful_groups, fit_ranker
from lora_ncl.auto.timeline import Timeline, Window, fit_encoding

QUICK = [
    "model=auto",
    "dataset=file",
    "dataset.path=unused.csv",
    "embedding=d16",
    "model.steps_per_epoch=3",
    "model.temporal.windows=3",
    "model.temporal.queries=450",
    "model.temporal.new_candidates=48",
]
SHOP = generate_shop_events(300, 240, 8000, seed=0)[0]
DAY = 86_400.0


def split_events(events, *overrides):
    return build_split(events, compose_config([*QUICK, *overrides]).dataset)


def fit_model(split, *overrides, **run_fields):
    config = compose_config([*QUICK, *overrides])
    run = Run(config.run, **run_fields)
    run.selection.scorer = config.fit(split.drop_test(), config.model, run)
    return run.selection.scorer, run


def build_events(users, items, timestamps, **columns):
    ids = [list(map(str, range(max(indices) + 1))) for indices in (users, items)]
    indices = np.int32(users), np.int32(items)
    return Events(*indices, *ids, timestamps=np.float64(timestamps), **columns)


def build_history(scorer, items, ages=0, **columns):
    timestamps = scorer.snapshot.statistics.time - ages * np.ones(len(items))
    indptr = np.array([0, len(items)], np.int32)
    return Histories(indptr, np.int32(items), scorer.item_count, timestamps, **columns)


def recommend_items(scorer, queries, k, allowed=None, exclude=None):
    allowed = scorer.snapshot.is_scorable if allowed is None else allowed
    exclude = queries.histories.matrix if exclude is None else exclude
    return rank_items(scorer, queries, exclude, k, allowed)


def assert_values_equal(actual, expected):
    actual_arrays = {}
    expected_arrays = {}
    description = encode_value(actual, "value", actual_arrays, type(actual))
    assert description == encode_value(expected, "value", expected_arrays, type(expected))
    for name, array in expected_arrays.items():
        np.testing.assert_array_equal(actual_arrays[name], array, err_msg=name)


@pytest.fixture(scope="module")
def shop_split():
    return split_events(SHOP)


@pytest.fixture(scope="module")
def shop_fit(shop_split):
    return fit_model(shop_split)


@pytest.fixture
def shop_scorer(shop_fit):
    return shop_fit[0]


@pytest.fixture
def shop_queries(shop_split, shop_scorer):
    return build_queries(shop_split, np.arange(40)).resize_items(shop_scorer.item_count)


def test_priority_sampling_is_unbiased():
    weights = np.tile([8.0, 1, 0.5, 0.25, 0, 2], (20_000, 1))
    columns, probabilities = sample_by_priority(weights, 3, np.random.default_rng(0))
    estimates = np.bincount(columns.ravel(), 1 / probabilities.ravel(), 6) / len(weights)
    np.testing.assert_allclose(estimates, [1, 1, 1, 1, 0, 1], atol=0.08)


def test_windows_skip_periods_without_events():
    timestamps = np.append(np.arange(80), 1000 + np.arange(20))
    events = build_events(np.arange(100) % 5, np.arange(100) % 7, timestamps)
    split = split_events(events, "dataset.valid_share=0", "dataset.test_share=0")
    windows = Timeline(split, replace(fit_encoding(split), horizon=10.0)).plan_windows(8)
    assert len(windows) == 8
    for start, end in windows:
        assert end - start <= 10
        assert ((timestamps >= start) & (timestamps < end)).any()


def test_training_queries_precede_their_targets():
    events = build_events([0, 0, 0, 0, 1, 2], [0, 1, 2, 3, 1, 2], [1, 5, 6, 9, 2, 7])
    split = split_events(events, "dataset.valid_share=0", "dataset.test_share=0")
    timeline = Timeline(split, fit_encoding(split))
    labeled = timeline.sample_queries(Window(5.0, 9.0), 9, 9, np.random.default_rng(0))
    assert labeled.is_live.tolist() == [False, True]
    assert labeled.queries.times.tolist() == [5, 5]
    assert labeled.queries.histories.matrix.toarray().tolist() == [[1, 0, 0, 0], [1, 1, 0, 0]]
    assert labeled.targets.toarray().tolist() == [[0, 1, 1, 0], [0, 0, 1, 0]]


def corrupt_later_events(events, cutoff):
    """Change every column of the events from `cutoff` on, with some new users and items."""
    rng = np.random.default_rng(1)
    is_later = events.timestamps >= cutoff
    user_count, item_count = events.shape

    def corrupt_column(column, values):
        return np.where(is_later, values, column).astype(column.dtype)

    return replace(
        events,
        users=corrupt_column(events.users, rng.integers(user_count + 9, size=len(events))),
        items=corrupt_column(events.items, rng.integers(item_count + 9, size=len(events))),
        values=corrupt_column(events.values, rng.uniform(1, 99, len(events))),
        timestamps=corrupt_column(events.timestamps, cutoff + rng.random(len(events)) * 20 * DAY),
        user_ids=[*events.user_ids, *(f"added-user-{index}" for index in range(9))],
        item_ids=[*events.item_ids, *(f"added-item-{index}" for index in range(9))],
    )


@pytest.mark.slow
def test_events_after_test_start_change_no_setting_or_model():
    overrides = "dataset.test_start=2025-11-15", "dataset.test_days=30"
    split = split_events(SHOP, *overrides)
    corrupted = split_events(corrupt_later_events(SHOP, split.test_start), *overrides)
    assert corrupted.item_count > split.item_count
    results = []
    for current in (split, corrupted):
        validated, run = fit_model(current)
        tested, _ = fit_model(current.merge_validation(), prior_selection=run.selection)
        results.append((validated, tested, run.model_metadata))
    assert results[0][2] == results[1][2]
    assert_values_equal(results[0][0], results[1][0])
    assert_values_equal(results[0][1], results[1][1])


@pytest.mark.slow
def test_events_after_window_start_change_no_feature(shop_split):
    config = compose_config(QUICK)
    split = shop_split.merge_all()
    encoding = fit_encoding(split)
    cutoff = float(np.median(split.events.timestamps))
    is_later = split.events.timestamps >= cutoff
    shuffled_items = np.where(is_later, split.events.items[::-1], split.events.items)
    events = replace(split.events, items=shuffled_items, values=split.events.values + is_later)
    snapshots = []
    for current in (split, replace(split, events=events)):
        fitter = temporal.TemporalFitter(current, encoding, config.model, Run(config.run))
        statistics = fitter.timeline.compute_statistics([cutoff, cutoff + 30 * DAY])[cutoff]
        snapshots.append(fitter.build_snapshot(statistics, temporal.RETRIEVER_NAMES, None))
    assert len(snapshots[0].retrievers) >= 4
    assert_values_equal(*snapshots)


@pytest.mark.slow
def test_ranker_beats_every_part(shop_split, shop_fit):
    scorer, run = shop_fit
    parts = run.model_metadata["parts"]
    assert {"trending", "own_items", "item_weights", "lora_ncl_plus"} < {x["name"] for x in parts}
    used_names = {part["name"] for part in parts if part["used"]}
    assert used_names == {"trending", "own_items", *scorer.snapshot.retrievers}
    best_part = max(part["valid_ndcg@10"] or 0 for part in parts)
    assert evaluate_scorer(scorer, shop_split, "valid")["ndcg@10"] > best_part > 0.1


@pytest.mark.slow
def test_repeats_are_ranked_without_exclusions(shop_split, shop_scorer, shop_queries):
    no_items = csr_array(shop_queries.histories.matrix.shape, dtype=np.float32)
    items, _ = recommend_items(
        shop_scorer, replace(shop_queries, include_repeats=True), 5, exclude=no_items
    )
    is_repeat = shop_queries.histories.matrix.toarray()[np.arange(len(items))[:, None], items] > 0
    assert 0.3 < is_repeat.mean() < 1


@pytest.mark.slow
def test_long_lists_extend_short_lists_and_match_dense_scores(shop_scorer, shop_queries):
    items, scores = recommend_items(shop_scorer, shop_queries, shop_scorer.item_count)
    np.testing.assert_array_equal(recommend_items(shop_scorer, shop_queries, 10)[0], items[:, :10])
    is_rankable = shop_scorer.snapshot.is_scorable & (shop_queries.histories.matrix.toarray() == 0)
    dense_scores = np.where(is_rankable, shop_scorer.compute_scores(shop_queries), -np.inf)
    np.testing.assert_allclose(scores, -np.sort(-dense_scores), atol=1e-4)
    for row_items, row_mask in zip(items, is_rankable, strict=True):
        assert sorted(row_items[row_items >= 0]) == np.flatnonzero(row_mask).tolist()


@pytest.mark.slow
def test_filtered_lists_are_personalized(shop_split, shop_scorer, shop_queries):
    statistics = shop_scorer.snapshot.statistics
    allowed = statistics.is_seen.copy()
    allowed[statistics.trending_items[:100]] = False
    items, _ = recommend_items(shop_scorer, shop_queries, 10, allowed)
    assert allowed[items].all() and (items >= 0).all()
    categories = np.array([int(id_[1:]) - 1 for id_ in shop_split.item_ids]) // 60
    category_counts = (
        shop_queries.histories.matrix @ np.eye(4)[categories[: shop_scorer.item_count]]
    )
    assert np.mean(categories[items] == category_counts.argmax(axis=1)[:, None]) > 0.5


@pytest.mark.slow
def test_single_query_matches_batch(shop_scorer, shop_queries):
    items, scores = recommend_items(shop_scorer, shop_queries, 10)
    for row in (0, 39):
        actual = recommend_items(shop_scorer, shop_queries.select_rows(np.array([row])), 10)
        np.testing.assert_array_equal(actual[0][0], items[row])
        np.testing.assert_allclose(actual[1][0], scores[row], atol=1e-4)


@pytest.mark.slow
def test_new_event_changes_next_list(shop_split, shop_scorer):
    categories = np.array([int(id_[1:]) - 1 for id_ in shop_split.item_ids]) // 60
    trending = shop_scorer.snapshot.statistics.trending_items
    old_item, new_item = (trending[categories[trending] == category][0] for category in (0, 2))
    before = build_history(shop_scorer, [old_item], 200 * DAY)
    after = build_history(shop_scorer, [old_item, new_item], np.array([200 * DAY, 0]))
    fractions = [
        np.mean(categories[recommend_items(shop_scorer, Queries(history), 10)[0]] == 2)
        for history in (before, after)
    ]
    assert fractions[0] < 0.3 < fractions[1]


@pytest.mark.slow
def test_live_events_raise_trending_item_and_fade_stopped_item(shop_scorer, shop_queries):
    def count_appearances(current_scorer):
        items, _ = recommend_items(current_scorer, shop_queries, 10)
        return np.bincount(items.ravel(), minlength=shop_scorer.item_count)

    statistics = shop_scorer.snapshot.statistics
    counts = count_appearances(shop_scorer)
    stopped_item = counts.argmax()
    rising_item = next(item for item in statistics.trending_items[100:] if not counts[item])
    demand = statistics.trend_scores.astype(np.float64)
    demand[rising_item] = 3 * demand.max()
    demand[stopped_item] = 0
    items = np.random.default_rng(0).choice(len(demand), 3000, p=demand / demand.sum())
    future_ages = -np.linspace(0, 4 * statistics.encoding.horizon, len(items))
    updated = shop_scorer.add_events(
        build_history(shop_scorer, items, future_ages), np.ones(3000, bool)
    )
    updated_counts = count_appearances(updated)
    assert counts[stopped_item] >= 10 and updated_counts[stopped_item] <= 1
    dense_scores = [x.compute_scores(shop_queries) for x in (shop_scorer, updated)]
    ranks = [np.median((x > x[:, [rising_item]]).sum(axis=1)) for x in dense_scores]
    assert ranks[1] < ranks[0] / 2
    assert recommend_items(updated, Queries(build_history(shop_scorer, [])), 1)[0] == rising_item


@pytest.mark.slow
def test_corrupt_stored_indices_are_rejected(shop_scorer):
    arrays = {}
    description = encode_value(shop_scorer, "scorer", arrays)
    assert_values_equal(decode_value(description, arrays), shop_scorer)
    name = next(name for name in arrays if name.endswith(".indices"))
    with pytest.raises(ValueError, match="indices"):
        decode_value(description, arrays | {name: arrays[name] + 10**6})


@pytest.mark.slow
def test_resume_after_interruption_matches_uninterrupted_fit(
    shop_split, shop_scorer, tmp_path, monkeypatch
):
    calls = []

    def fail_on_third_call(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return build_examples(*arguments)

    monkeypatch.setattr(temporal, "build_examples", fail_on_third_call)
    with pytest.raises(KeyboardInterrupt):
        fit_model(shop_split, checkpoint=tmp_path / "checkpoint.pt")
    resumed, run = fit_model(shop_split, checkpoint=tmp_path / "checkpoint.pt")
    assert len(calls) == 3 + 2  # the third window again, and validation
    assert run.timer.resumed_seconds > 0
    assert set(tmp_path.iterdir()) == set(tmp_path.glob("checkpoint*"))
    assert_values_equal(resumed, shop_scorer)


@pytest.mark.slow
def test_exhausted_time_budget_gives_usable_model(shop_split):
    scorer, run = fit_model(shop_split, "model.time_budget=1e-6")
    assert run.model_metadata["stopped_by_deadline"]
    assert run.model_metadata["windows"] == 0
    assert evaluate_scorer(scorer, shop_split, "valid")["ndcg@10"] > 0.1


@pytest.mark.slow
def test_time_unit_does_not_change_lists(shop_split, shop_scorer):
    events = replace(SHOP, timestamps=SHOP.timestamps / 2**20, has_dates=False)
    split = split_events(events)
    expected = evaluate_scorer(shop_scorer, shop_split, "valid")
    assert evaluate_scorer(fit_model(split)[0], split, "valid") == pytest.approx(expected)


def generate_sessions(**columns):
    """Each of 1,500 sessions has two random items, and 30 to 60 time units later a third event.

    That event is the first item again, whatever the order of the two.
    """
    rng = np.random.default_rng(0)
    pairs = rng.permuted(np.tile(np.arange(60), (1500, 1)), axis=1)[:, :2]
    starts = rng.uniform(0, 1000, (1500, 1))
    timestamps = starts + np.column_stack([rng.random((1500, 2)), rng.uniform(30, 60, 1500)])
    columns = {name: np.tile(column, 1500) for name, column in columns.items()}
    users = np.repeat(np.arange(1500), 3)
    return build_events(users, pairs[:, [0, 1, 0]].ravel(), timestamps.ravel(), **columns)


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["types", "values"])
def test_ranker_learns_event_signal(signal):
    types = np.int16([0 if signal == "types" else 1, 1, 2])
    values = np.array([5.0 if signal == "values" else 1, 1, 1])
    events = generate_sessions(types=types, values=values)
    events = replace(events, type_names=("cart", "view", "purchase"))
    split = split_events(events, "dataset.split=global_time", "dataset.target_event=purchase")
    scorer, _ = fit_model(split, "model.temporal.graph_epochs=0")
    # Without the signal, either item is first with equal probability.
    assert evaluate_scorer(scorer, split, "valid", cutoffs=[1])["recall@1"] > 0.9


@pytest.mark.slow
def test_validation_keeps_informative_groups_and_drops_outdated_groups():
    rng = np.random.default_rng(0)

    def generate_examples(true_weights):
        features = rng.standard_normal((400, 20, 3))
        target_columns = (features @ true_weights + rng.gumbel(size=(400, 20))).argmax(axis=1)
        weights = np.eye(20, dtype=np.float32)[target_columns]
        return Examples(np.float16(features), 0 * weights, weights < 0, weights, weights)

    group_sizes = {"stable": 1, "outdated": 1, "negative": 1}
    ranker = fit_ranker(generate_examples([2, 2, -1]), group_sizes, list(group_sizes), seed=0)
    valid_examples = generate_examples([2, 0, -1])
    dropped_names = find_unhelpful_groups(ranker, group_sizes, list(group_sizes), valid_examples)
    assert dropped_names == ["outdated"]


@pytest.mark.slow
def test_dropped_retrievers_are_not_stored():
    rng = np.random.default_rng(0)
    events = build_events(*rng.integers(200, size=(2, 4000)), rng.random(4000))
    scorer, run = fit_model(split_events(events, "dataset.split=global_time"))
    dropped_names = {part["name"] for part in run.model_metadata["parts"] if not part["used"]}
    assert dropped_names and not dropped_names & set(scorer.snapshot.retrievers)
    scorer.check_shapes()


@pytest.mark.slow
def test_cold_items_are_ranked_by_content(shop_split):
    categories = np.array([int(id_[1:]) - 1 for id_ in shop_split.item_ids]) // 60
    features = csr_array(eye_array(4, dtype=np.float32, format="csr")[categories])
    split = replace(shop_split, item_features=features)
    scorer, _ = fit_model(split)
    is_cold = ~split.trained_items
    assert is_cold.sum() > 10 and scorer.find_scorable_items(~is_cold).all()
    vectors = scorer.get_item_vectors()
    for category in np.unique(categories[is_cold]):
        history = build_history(scorer, np.flatnonzero(~is_cold & (categories == category))[:5])
        best_item = recommend_items(scorer, Queries(history), 1, is_cold)[0].item()
        assert categories[best_item] == category
        assert categories[~is_cold][(vectors[~is_cold] @ vectors[best_item]).argmax()] == category

    item_count = scorer.item_count
    added_items = np.arange(item_count, item_count + 4)
    all_features = csr_array(np.eye(4, dtype=np.float32)[np.append(categories, range(4))])
    extended = scorer.add_items(all_features, added_items)
    extended.check_shapes()
    is_added = np.arange(item_count + 4) >= item_count
    for category, added_item in enumerate(added_items):
        history = build_history(extended, np.flatnonzero(~is_cold & (categories == category))[:5])
        assert recommend_items(extended, Queries(history), 1, is_added)[0] == added_item
        assert categories[(vectors @ extended.item_vectors[added_item]).argmax()] == category


@pytest.mark.slow
def test_added_item_without_features_is_scorable_after_its_first_event(shop_scorer, shop_queries):
    item = shop_scorer.item_count
    extended = shop_scorer.add_items(csr_array((item + 1, 0), dtype=np.float32), np.array([item]))
    extended.check_shapes()
    assert not extended.snapshot.is_scorable[item]
    actual = recommend_items(extended, shop_queries.resize_items(item + 1), 10)
    np.testing.assert_array_equal(actual[0], recommend_items(shop_scorer, shop_queries, 10)[0])
    updated = extended.add_events(build_history(extended, [item] * 200), np.ones(200, bool))
    assert recommend_items(updated, Queries(build_history(updated, [])), 1)[0] == item


@pytest.mark.slow
def test_signals_attribute_repeats_and_trends(shop_scorer):
    trending_items = shop_scorer.snapshot.statistics.trending_items
    items = trending_items[[100, *range(10), *range(170, 180)]]
    query = Queries(build_history(shop_scorer, [items[0]] * 3), include_repeats=True)
    signals = shop_scorer.compute_signals(query, items)
    assert max(signals, key=lambda name: signals[name][0]) == "own_items"
    assert signals["trending"][1:11].mean() > 0 > signals["trending"][11:].mean()


@pytest.mark.slow
def test_per_user_split_matches_lora_ncl_plus():
    split = synthetic_split(200, 60, 2000)
    overrides = ["embedding=d16", "model.steps_per_epoch=3", "trainer.max_epochs=2"]
    config = compose_config(["model=lora_ncl_plus", *overrides])
    expected = config.fit(split.drop_test(), config.model, Run(config.run))
    assert_values_equal(fit_model(split, *overrides)[0], expected)


@pytest.mark.slow
def test_leave_last_selects_and_refits_next_item():
    rng = np.random.default_rng(0)
    items = (rng.integers(50, size=(200, 1)) + np.arange(6)) % 50  # the order tells the direction
    events = build_events(np.repeat(np.arange(200), 6), items.ravel(), np.arange(1200))
    split = split_events(events, "dataset.split=leave_last")
    scorer, run = fit_model(split, "trainer.max_epochs=1")
    parts = {part["name"]: part["used"] for part in run.model_metadata["parts"]}
    assert parts == {"next_item": True, "lora_ncl_plus": False}
    assert run.history.epochs[run.selection.best_epoch - 1]["valid/ndcg@10"] > 0.9
    refitted, _ = fit_model(split.merge_validation(), prior_selection=run.selection)
    assert type(refitted) is type(scorer)
    assert evaluate_scorer(refitted, split, "test")["ndcg@10"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("users", "items", "timestamps", "expected_type"),
    [
        ([0, 1], [0, 1], [1, 2], TemporalRanker),
        ([0, 0, 1, 1, 2], [0, 1, 1, 2, 0], [1, 2, 3, 4, 5], TemporalRanker),
        ([0, 1], [0, 1], [1, 1], ItemWeights),
        ([0, 0, 1, 1, 2], [0, 1, 1, 2, 0], [1, np.nan, 1, 2, 1], object),
    ],
)
def test_tiny_dataset_without_validation(users, items, timestamps, expected_type):
    events = build_events(users, items, timestamps)
    split = split_events(events, "dataset.valid_share=0", "dataset.test_share=0")
    scorer, _ = fit_model(split)
    assert isinstance(scorer, expected_type)
    queries = build_queries(split, np.array([0]))
    top_items, scores = rank_items(scorer, queries, split.train[[0]], 1, split.trained_items)
    assert top_items.item() == max(items) and np.isfinite(scores).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_small_dataset_gives_complete_finite_rankings(seed):
    rng = np.random.default_rng(seed)
    user_count, item_count = rng.choice([1, 3, 40], 2)
    event_count = rng.choice([4, 30, 400])
    timestamps = rng.choice(np.append(0, rng.lognormal(0, 6, rng.choice([1, 50]))), event_count)
    timestamps[:2] = -1, 0
    events = build_events(
        rng.integers(user_count, size=event_count),
        rng.integers(item_count, size=event_count),
        timestamps,
        values=rng.choice([1, 2, 1e30, np.nan], event_count),
        types=np.arange(event_count, dtype=np.int16) % 2,
        type_names=("view", "purchase"),
    )
    overrides = "dataset.valid_share=0", "dataset.test_share=0", "dataset.target_event=purchase"
    split = split_events(events, *overrides)
    scorer, _ = fit_model(split)
    scorer.check_shapes()
    queries = build_queries(split, np.arange(split.user_count))
    items, scores = recommend_items(scorer, queries, split.item_count, exclude=split.train_consumed)
    is_rankable = split.trained_items & (split.train_consumed.toarray() == 0)
    assert np.isfinite(scores).sum(axis=1).tolist() == is_rankable.sum(axis=1).tolist()
    assert is_rankable[(items >= 0).nonzero()[0], items[items >= 0]].all()


@pytest.mark.slow
def test_saved_model_is_served_without_torch(tmp_path):
    sizes = {"users": 300, "items": 240, "interactions": 6000}
    settings = {f"dataset.synthetic.{name}": size for name, size in sizes.items()}
    settings |= {key: int(value) for key, value in (x.split("=") for x in QUICK[4:])}
    model = graphcf.train("auto", dataset="shop", embedding=16, settings=settings)
    model.save(tmp_path)
    assert model.export_overlap > 0.8
    program = (
        "import sys, graphcf; model = graphcf.load(sys.argv[1]); "
        "print(*model.recommend(['u1'])['item'], *model.similar(['i1'])['similar']); "
        "print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    expected_items = [*model.recommend(["u1"])["item"], *model.similar(["i1"])["similar"]]
    assert output.split() == [*expected_items, "False"]
