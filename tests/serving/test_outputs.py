"""Output files, read back by the tools that they are meant for, and the protection of inputs."""

import csv
import itertools
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import polars
import pytest
from scipy.sparse import csr_array, save_npz

import graphcf
from graphcf import ConfigError, OutputError, Recommender
from graphcf.artifacts.model_store import SavedModel
from graphcf.data.split import Split
from graphcf.io.escaping import escape_for_spreadsheet
from graphcf.scorers import ExportVectors, Factors
from graphcf.serving.ids import IdMap

IDS = ["007", "7", "7.0", "NA", "1" * 20, "café", "-5", "=1+1", "'=1+1", "@x", "a b", "a%20b"]
IDS += ['say "hi", ok', "a;=b", "tab\there", "two\nlines", "cr\rhere", "[red]x\x1b[0m", "a\u2028b"]
# Each id is a user whose training item has that id, and whose test item is the next one.
IDENTITY = np.eye(len(IDS), dtype=np.float32)
SPLIT = Split.from_matrices(
    *map(csr_array, (IDENTITY, 0 * IDENTITY, np.roll(IDENTITY, 1, 1))), IDS, IDS, IDS[::-1]
)
USERS, ITEMS = np.random.default_rng(0).standard_normal((2, len(IDS), 4), np.float32)
FACTORS = Factors(USERS, ITEMS, ITEMS[:, 0], ITEMS)


@dataclass(frozen=True)
class ApproximatedFactors(Factors):
    def get_export_vectors(self):
        return ExportVectors(2 * self.items, self.users, overlap=0.93)


def build_recommender(scorer=FACTORS, **dataset_settings):
    return Recommender(SavedModel("toy", scorer, SPLIT, False, dataset_settings), {})


@pytest.fixture
def model():
    return build_recommender()


def read_csv(path, separator=","):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def read_word2vec(path):
    header, *rows = (line.split(" ") for line in path.read_text(encoding="utf-8").splitlines())
    vectors = np.array([row[1:] for row in rows], np.float32)
    assert vectors.shape == tuple(map(int, header))
    return [unquote(row[0]) for row in rows], vectors


def test_spreadsheet_escaping_is_reversible():
    texts = ["".join(t) for n in range(1, 5) for t in itertools.product("'=-1a", repeat=n)]
    assert IdMap(texts).unescape_cells(map(escape_for_spreadsheet, texts)) == texts


def test_trimmed_cell_maps_to_padded_id_unless_it_is_an_id():
    assert IdMap(["a", " a", "b "]).unescape_cells(["a", "b", "c"]) == ["a", "b ", "c"]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("new/out.TSV", "\t")])
def test_csv_round_trip(model, tmp_path, name, separator):
    result = model.recommend(k=3)
    result.save(tmp_path / name)
    header, *rows = read_csv(tmp_path / name, separator)
    assert header == ["user", "item", "rank", "score", "title"]
    columns = dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
    for column_name in ("user", "item", "title"):
        assert columns[column_name] == list(map(escape_for_spreadsheet, result[column_name]))
    assert columns["rank"] == ["1", "2", "3"] * len(IDS)
    assert list(map(float, columns["score"])) == pytest.approx(result["score"])
    assert '"a;=b"' in (tmp_path / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("allow", [None, []])
def test_parquet_round_trip(model, tmp_path, allow):
    result = model.recommend(allow=allow)
    result.save(tmp_path / "it's.parquet")
    frame = polars.read_parquet(tmp_path / "it's.parquet")
    assert frame.rows() == list(result)
    assert frame["user"].dtype == polars.String


def test_text_has_one_printable_line_per_row(model):
    lines = model.recommend(k=1).to_text().splitlines()
    assert len(lines) == 1 + len(IDS)
    assert all(line.isprintable() for line in lines)


def test_word2vec_round_trip_reproduces_similar(tmp_path):
    model = build_recommender(replace(FACTORS, bias=0 * FACTORS.bias))
    model.export(tmp_path / "items.txt")
    ids, vectors = read_word2vec(tmp_path / "items.txt")
    assert ids == IDS
    np.testing.assert_array_equal(vectors, ITEMS)
    unit_vectors = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    for id_, cosines in zip(ids, unit_vectors @ unit_vectors.T, strict=True):
        neighbors = np.argsort(-cosines)[1:6]
        actual = model.similar(id_, 5)
        assert actual["similar"] == [ids[index] for index in neighbors]
        assert actual["score"] == pytest.approx(cosines[neighbors], abs=1e-6)


def test_word2vec_loads_in_gensim(tmp_path):
    gensim_models = pytest.importorskip("gensim.models")
    build_recommender(replace(FACTORS, bias=0 * FACTORS.bias)).export(tmp_path / "items.txt")
    vectors = gensim_models.KeyedVectors.load_word2vec_format(tmp_path / "items.txt")
    assert list(map(unquote, vectors.index_to_key)) == IDS
    np.testing.assert_array_equal(vectors.vectors, ITEMS)


def test_exported_vectors_reproduce_scores(model, tmp_path):
    for name, side in [
        ("i.npz", "items"),
        ("u.parquet", "users"),
        ("i.txt", "items"),
        ("u.txt", "users"),
    ]:
        model.export(tmp_path / name, side)
    items = np.load(tmp_path / "i.npz")
    users = polars.read_parquet(tmp_path / "u.parquet")
    assert items["ids"].tolist() == users["id"].to_list() == items["titles"].tolist()[::-1] == IDS
    assert "overlap" not in items and model.export_overlap is None
    for scores in (
        np.array(users["vector"].to_list()) @ items["vectors"].T + items["bias"],
        read_word2vec(tmp_path / "u.txt")[1] @ read_word2vec(tmp_path / "i.txt")[1].T,
    ):
        for row in model.recommend():
            expected = scores[IDS.index(row.user), IDS.index(row.item)]
            assert row.score == pytest.approx(expected, abs=1e-5)


def test_fitted_vectors_are_exported_with_their_overlap(tmp_path):
    model = build_recommender(ApproximatedFactors(**vars(FACTORS)))
    model.export(tmp_path / "items.npz")
    model.export(tmp_path / "items.parquet")
    np.testing.assert_array_equal(np.load(tmp_path / "items.npz")["vectors"], 2 * ITEMS)
    assert np.load(tmp_path / "items.npz")["overlap"] == model.export_overlap == 0.93
    assert polars.read_parquet_metadata(tmp_path / "items.parquet")["overlap"] == "0.93"


def test_unknown_suffix_writes_nothing(model, tmp_path):
    with pytest.raises(ConfigError, match=r"\.npz, \.parquet"):
        model.export(tmp_path / "items.csv")
    with pytest.raises(ConfigError, match=r"\.csv, \.tsv"):
        model.recommend().save(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_split_export_never_replaces_other_data(model, tmp_path):
    model.export_split(tmp_path)
    model.export_split(tmp_path)
    assert read_csv(tmp_path / "test.csv")[:3] == [["user", "item"], ["007", "7"], ["7", "7.0"]]
    assert read_csv(tmp_path / "valid.csv") == [["user", "item"]]
    assert len(read_csv(tmp_path / "train.csv")) == 1 + len(IDS)

    (tmp_path / "train.csv").unlink()
    (tmp_path / "test.csv").write_text("input")
    with pytest.raises(OutputError, match=r"test\.csv exists"):
        model.export_split(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"valid.csv", "test.csv"}
    assert (tmp_path / "test.csv").read_text() == "input"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".npz", ".txt"])
def test_earlier_output_is_replaced(model, tmp_path, suffix):
    path = tmp_path / f"out[1]{suffix}"
    path.touch()
    writers = [lambda: model.export(path), lambda: model.export(path, "users")]
    if suffix not in (".npz", ".txt"):
        writers = [lambda: model.similar().save(path), lambda: model.recommend().save(path)]
    contents = []
    for write_output in 2 * writers:
        write_output()
        contents.append(path.read_bytes())
    assert contents[0] != contents[1] != contents[2] != contents[3]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".npz", ".txt"])
def test_input_with_unknown_name_is_not_replaced(model, tmp_path, suffix):
    path = tmp_path / f"events{suffix}"
    frame = polars.DataFrame({"user": [1, 2, 3], "item": [1, 5, 6]})
    {
        ".csv": lambda: frame.write_csv(path),
        ".tsv": lambda: frame.write_csv(path, separator="\t", line_terminator="\r"),
        ".parquet": lambda: frame.write_parquet(path),
        ".npz": lambda: save_npz(path, SPLIT.train),
        ".txt": lambda: frame.write_csv(path, separator=" ", include_header=False),
    }[suffix]()
    expected = path.read_bytes()
    write_output = model.export if suffix in (".npz", ".txt") else model.recommend()[:5].save
    with pytest.raises(OutputError, match=path.name):
        write_output(path)
    assert path.read_bytes() == expected


def test_output_inside_parquet_input_directory_is_rejected(tmp_path):
    with pytest.raises(OutputError, match="is an input"):
        build_recommender(path="events").export(tmp_path / "events" / "vectors.parquet")


@pytest.mark.slow
def test_training_and_items_files_are_not_replaced(tmp_path):
    # The columns are those of an earlier output, so only the stored name protects this file.
    rows = "".join(f"{user},{(user + k) % 20},1,1\n" for user in range(20) for k in range(10))
    contents = {"events.csv": "user,item,rank,score\n" + rows, "items.csv": "item,title\n1,One\n"}
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    settings = {"dataset.items_path": tmp_path / "items.csv"}
    model = graphcf.train("popularity", tmp_path / "events.csv", settings=settings)
    for name, text in contents.items():
        with pytest.raises(OutputError, match=f"{name} is an input"):
            model.recommend()[:5].save(tmp_path / name)
        assert (tmp_path / name).read_text() == text
    with pytest.raises(OutputError, match="in use"):
        model.save(tmp_path)
