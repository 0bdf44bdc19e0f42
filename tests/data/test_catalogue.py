import gzip
import hashlib
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest
import yaml

from graphcf.config import CONFIG_DIR
from graphcf.data.catalogue import ensure_files, get_data_root
from graphcf.data.load import load_split
from graphcf.errors import UserError
from tests.data.readers.samples import build_workbook


def load_or_skip(settings):
    """Load a real data set if its files exist. No test downloads one."""
    for file in filter(None, [settings.path, settings.test_path, settings.items_path]):
        if not (get_data_root() / settings.name / file).exists():
            pytest.skip(f"{settings.name} is not in {get_data_root()}")
    return load_split(settings)


@pytest.fixture
def data_root(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCF_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """The URL of a loopback server for the files in tmp_path."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()


def build_source(downloads):
    return {"downloads": downloads, "by_hand": None, "expected": {"users": 6039}}


MOVIELENS = {
    "ml-1m/ratings.dat": "1::1::5::0\n1::2::2::0\n",
    "ml-1m/movies.dat": "1::Léon::Crime\n".encode("latin-1"),
    "ml-1m/users.dat": "",
}


def test_configs_are_valid_and_named_after_their_files(dataset_settings):
    assert {"ml-1m", "beauty", "online-retail"} <= set(dataset_settings.names)
    assert [
        dataset_settings(name).name for name in dataset_settings.names
    ] == dataset_settings.names


def test_archive_is_downloaded_once(dataset_settings, data_root, server_url, tmp_path, caplog):
    checksum = write_zip(tmp_path / "ml-1m.zip", MOVIELENS)
    settings = dataset_settings("ml-1m", source=build_source({f"{server_url}/ml-1m.zip": checksum}))
    assert load_split(settings).titles == ["Léon"]
    assert sorted(path.name for path in (data_root / "ml-1m").iterdir()) == [
        "movies.dat",
        "ratings.dat",
    ]
    assert "The usual ml-1m has 6,039 users" in caplog.text

    (data_root / "ml-1m" / "ratings.dat").write_text("2::1::5::0\n")
    (data_root / "ml-1m" / "movies.dat").unlink()
    assert load_split(settings).user_ids == ["2"]  # existing files are not replaced
    (tmp_path / "ml-1m.zip").unlink()
    assert load_split(settings).titles == ["Léon"]


def test_plain_files_are_downloaded(dataset_settings, data_root, server_url, write_file):
    files = {"train.txt": b"0 1 2\n", "test.txt": b"0 3\n"}
    downloads = {
        f"{server_url}/{write_file(content, name).name}": "md5:" + hashlib.md5(content).hexdigest()
        for name, content in files.items()
    }
    split = load_split(dataset_settings("gowalla-lightgcn", source=build_source(downloads)))
    assert (split.train.nnz, split.valid.nnz, split.test.nnz) == (1, 1, 1)


@pytest.mark.parametrize(
    ("name", "checksum", "cause"),
    [
        ("ml-1m.zip", "sha256:" + "0" * 64, "did not match its checksum"),
        ("missing.zip", None, "HTTP 404"),
        ("truncated.zip", None, "corrupt"),
    ],
)
def test_failed_download_leaves_no_files(
    name, checksum, cause, dataset_settings, data_root, server_url, tmp_path
):
    write_zip(tmp_path / "ml-1m.zip", MOVIELENS)
    (tmp_path / "truncated.zip").write_bytes((tmp_path / "ml-1m.zip").read_bytes()[:100])
    with pytest.raises(UserError, match=f"{cause}.* Put ratings.dat and movies.dat in "):
        load_split(
            dataset_settings("ml-1m", source=build_source({f"{server_url}/{name}": checksum}))
        )
    assert not list((data_root / "ml-1m").iterdir())


@pytest.mark.slow
def test_anime_archive(dataset_settings, data_root):
    with pytest.raises(UserError, match=r"Put rating_complete\.csv and anime\.csv in .*kaggle"):
        load_split(dataset_settings("anime"))
    files = {
        "rating_complete.csv": "user_id,anime_id,rating\n0,430,9\n0,1,5\n1,1,7\n",
        "anime.csv": "MAL_ID,Name,Score,Genres,English name\n"
        '1,"Moon, Blue",8.7,"Action, Sci-Fi",Blue\n430,Harbour,Unknown,Unknown,Unknown\n',
    }
    write_zip(data_root / "anime" / "archive.zip", files)
    split = load_split(dataset_settings("anime"))
    assert (split.interaction_count, split.titles) == (3, ["Moon, Blue", "Harbour"])
    assert split.genres == [("Action", "Sci-Fi"), ()]


@pytest.mark.parametrize("category", [["剧情", "爱情"], "剧情,爱情", "剧情 / 爱情"])
def test_douban_archive(category, dataset_settings, data_root, write_file):
    files = {
        "doulist_0804_09.json": [
            {"list_id": 1, "list_name": "甲", "movie_names": ["海, 风", "山"]},
            {"list_id": 2, "list_name": "乙", "movie_names": ["山"]},
        ],
        "movie_0804_09.json": [{"movie_id": 5, "movie_name": "山", "movie_category": category}],
    }
    (data_root / "douban").mkdir(parents=True)
    with tarfile.open(data_root / "douban" / "corpus.tar.gz", "w:gz") as archive:
        for name, records in files.items():
            archive.add(write_file("\n".join(map(json.dumps, records)), name), f"datas/{name}")
    split = load_split(dataset_settings("douban", min_item_events=0))
    assert (split.user_ids, split.item_ids) == (["1", "2"], ["山", "海, 风"])
    assert split.events.items.tolist() == [1, 0, 0]
    assert split.genres == [("剧情", "爱情"), ()]


def test_single_inter_file_is_renamed(dataset_settings, data_root):
    content = "user_id:token\titem_id:token\n1\t2\n"
    write_zip(data_root / "ifashion" / "alibaba.zip", {"any/name.inter": content})
    assert load_split(dataset_settings("ifashion")).item_ids == ["2"]


def test_catalogue_entries_state_their_split(dataset_settings):
    for name in dataset_settings.names:
        config = yaml.safe_load((CONFIG_DIR / "dataset" / f"{name}.yaml").read_text())
        assert "split" in config or "source" not in config, name


def test_mirror_replaces_failed_download(dataset_settings, data_root, server_url, tmp_path):
    checksum = write_zip(tmp_path / "mirror" / "ml-1m.zip", MOVIELENS)
    write_zip(tmp_path / "altered" / "ml-1m.zip", {"ratings.dat": "9::9::5::0"})
    urls = [f"{server_url}/{host}/ml-1m.zip" for host in ("missing", "altered", "mirror")]
    split = load_split(
        dataset_settings("ml-1m", source=build_source(dict.fromkeys(urls, checksum)))
    )
    assert split.user_ids == ["1"]


@pytest.fixture
def install_files(dataset_settings, data_root, server_url, tmp_path):
    """Serve a catalogue entry's URLs from tmp_path, and return its files' lines by name."""

    def install_archive(name):
        settings = dataset_settings(name)
        urls = [f"{server_url}/{url.rpartition('/')[2]}" for url in settings.source.downloads]
        source = settings.source.model_copy(update={"downloads": dict.fromkeys(urls)})
        paths = [settings.path, settings.valid_path, settings.test_path, settings.items_path]
        names = list(filter(None, paths))
        ensure_files(data_root / name, names, source)
        return {file: (data_root / name / file).read_text().splitlines() for file in names}

    return install_archive


def test_gowalla_from_check_ins(install_files, write_file):
    check_in = b"0\t2010-10-19T23:55:27Z\t30.2\t-97.7\t85\n"
    write_file(gzip.compress(check_in), "loc-gowalla_totalCheckins.txt.gz")
    expected = ["user,item,time", "0,85,2010-10-19T23:55:27Z"]
    assert install_files("gowalla") == {"gowalla.inter": expected}


def test_amazon_books_from_ratings(install_files, write_file):
    write_file("A1X,0439023483,5.0,1365811200\n", "ratings_Books.csv")
    expected = ["user,item,time,rating", "A1X,0439023483,1365811200,5.0"]
    assert install_files("amazon-books") == {"Amazon_Books.inter": expected}


def test_online_retail_from_workbook(install_files, tmp_path):
    frame = pd.DataFrame({"StockCode": ["8A", 71], "Quantity": [2, -1], "CustomerID": [5, None]})
    workbook = build_workbook({"Online Retail": frame})
    write_zip(tmp_path / "online+retail.zip", {"Online Retail.xlsx": workbook})
    expected = ["StockCode,Quantity,CustomerID", "8A,2,5", "71,-1,"]
    assert install_files("online-retail") == {"online_retail.csv": expected}


def test_sequences_from_ratings(install_files, tmp_path):
    pairs = [(user, item) for user in range(5) for item in range(5)] + [(0, 9), (7, 0)]
    ratings = "".join(f"{user}::{item}::1::{978300000 - item}\n" for user, item in pairs)
    write_zip(tmp_path / "ml-1m.zip", {"ml-1m/ratings.dat": ratings})
    expected = [f"{user} 4 3 2 1 0" for user in range(5)]
    assert install_files("ml-1m-sequential") == {"sequences.txt": expected}


def test_citeulike_from_raw_files(install_files, write_file):
    for name in "train", "vali", "test":
        write_file(name, f"{name}.csv")
    write_file("2 1 0\n0\n", "item-tag.dat")
    write_file("graph\nranking\n", "tags.dat")
    files = install_files("citeulike-a-cold")
    assert files["valid.csv"] == ["vali"]
    assert files["items.csv"] == ["item,tags", "0,ranking|graph", "1,"]


def test_yelp_k_core_counts_repeats(dataset_settings, data_root):
    with pytest.raises(UserError, match=r"Put yelp\.inter in .*2020"):
        load_split(dataset_settings("yelp"))
    content = "user_id:token\titem_id:token\trating:float\n" + "1\ta\t3\n" * 15 + "2\ta\t5\n"
    write_zip(data_root / "yelp" / "yelp2020.zip", {"yelp2020.inter": content})
    assert load_split(dataset_settings("yelp")).user_ids == ["1"]


def test_min_item_events_keeps_short_histories(dataset_settings, write_file):
    path = write_file("user,item\n1,a\n2,a\n2,b\n")
    split = load_split(dataset_settings(path=path, min_item_events=2))
    assert (split.user_ids, split.item_ids) == (["1", "2"], ["a"])
    assert split.counts["dropped_k_core"] == 1


# The fingerprints pin the splits of the recorded results.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "fingerprint"),
    [
        ("ml-1m", (6039, 3628, 836_478), "3298388ad34e8692"),
        ("gowalla", (29_858, 40_988, 1_027_464), "3ee8cda5606e2e81"),
        ("gowalla-lightgcn", (29_858, 40_981, 810_128 + 217_242), "116118083454a5f3"),
        ("yelp2018-lightgcn", (31_668, 38_048, 1_237_259 + 324_147), "c6f25ec86bcf925a"),
        ("ml-latest-small", (610, 9724, 100_836), None),
        ("beauty", (22_363, 12_101, 198_502), None),
        ("lastfm-sequential", (1090, 3646, 52_551), None),
        ("citeulike-a-cold", (5551, 16_980, 164_210 + 13_037 + 27_739), None),
    ],
)
def test_published_sizes(name, sizes, fingerprint, dataset_settings):
    settings = dataset_settings(name)
    split = load_or_skip(settings)
    assert (split.user_count, split.item_count, split.interaction_count) == sizes
    assert fingerprint in (None, split.compute_fingerprint())
    if name.startswith("ml-"):
        assert split.titles[0] == "Toy Story (1995)"
        assert "Animation" in split.genres[0]


@pytest.mark.slow
def test_anime_5k_as_file(dataset_settings):
    directory = get_data_root() / "anime-5k"
    if not directory.exists():
        pytest.skip(f"anime-5k is not in {get_data_root()}")
    paths = {"path": directory / "anime_history.dat", "items_path": directory / "anime_info.dat"}
    split = load_split(dataset_settings(**paths))
    assert (split.user_count, split.item_count, split.interaction_count) == (5000, 7390, 520_609)
    assert sum(map(bool, split.genres)) > 7300
