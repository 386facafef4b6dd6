import io
import sys

import numpy as np
import pandas as pd
import pytest

import tsrt
from tests.embed.moments import TINY, random_moment, walks
from tsrt.models.moment.checkpoint import save_moment

X = walks(2, 2, 20).round(3)
DAYS = pd.date_range("2024-01-01", periods=20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-moment")
    save_moment(random_moment(), folder)
    return folder


@pytest.fixture(scope="module")
def encoder(folder):
    return tsrt.Encoder.from_pretrained(folder, "cpu", "float32")


@pytest.fixture
def run(run_tsrt, folder):
    return lambda *given: run_tsrt("embed", "--model", folder, "--precision", "float32", *given)


@pytest.fixture
def embed(run):
    """The result's leading columns as lists of text, and its embeddings."""

    def call(*given):
        code, out, err = run(*given)
        assert code == 0, err
        table = pd.read_csv(io.StringIO(out), dtype=str)
        keys, numbers = table.iloc[:, : -TINY.width], table.iloc[:, -TINY.width :]
        return keys.to_dict("list"), numbers.to_numpy(float)

    return call


@pytest.fixture
def sales(tmp_path):
    stores = [
        pd.DataFrame({"store": store, "day": DAYS, "units": units, "price": price})
        for store, (units, price) in zip("AB", X, strict=True)
    ]
    pd.concat(stores).to_csv(tmp_path / "sales.csv", index=False)
    return tmp_path / "sales.csv"


def close(found, expected):
    np.testing.assert_allclose(found, np.reshape(expected, (-1, TINY.width)), atol=1e-5)


def days(*numbers):
    return [f"2024-01-{number:02}" for number in numbers]


def test_an_id_is_a_case_and_its_targets_are_channels(embed, encoder, sales):
    keys, vectors = embed(sales)
    assert keys == {"store": ["A", "B"]}
    close(vectors, encoder.embed(X))
    keys, vectors = embed(sales, "--pooling", "channel")
    assert keys == {"store": [*"AABB"], "target_name": ["units", "price"] * 2}
    close(vectors, encoder.embed(X, "channel"))


def test_patches_carry_their_times(embed, encoder, sales):
    keys, vectors = embed(sales, "--pooling", "patch")
    assert (keys["start"], keys["end"]) == (days(1, 5, 13) * 4, days(4, 12, 20) * 4)
    close(vectors, [case.embeddings for case in encoder.embed_patches(X)])


@pytest.mark.parametrize(
    ("options", "spans"),
    [
        ([10], [(0, 10), (10, 20)]),
        ([15], [(0, 5), (5, 20)]),
        ([50], [(0, 20)]),
        ([50, "--stride", 2], [(0, 20)]),
        ([16, "--stride", 3], [(0, 14), (1, 17), (4, 20)]),
        ([4, "--stride", 12], [(4, 8), (16, 20)]),
    ],
)
def test_windows(embed, encoder, sales, options, spans):
    keys, vectors = embed(sales, "--window", *options)
    assert keys["start"] == days(*(start + 1 for start, _ in spans)) * 2
    assert keys["end"] == days(*(end for _, end in spans)) * 2
    close(vectors, encoder.embed([case[:, start:end] for case in X for start, end in spans]))


def test_a_ts_file_keeps_its_labels(embed, run, encoder, tmp_path):
    path = tmp_path / "moves.ts"
    path.write_text("@classLabel true up 007\n@data\n1,2,4:3,?,1:up\n5,?,?,2:1,?,?,7:007\n")
    keys, vectors = embed(path)
    assert keys == {"case": ["0", "1"], "label": ["up", "007"]}
    gap = [None, None]
    close(vectors, encoder.embed([[[1, 2, 4], [3, None, 1]], [[5, *gap, 2], [1, *gap, 7]]]))
    assert "Skipped 2 of 7 windows" in run(path, "--window", 1)[2]


@pytest.mark.parametrize(("name", "flags"), [("Toy_TRAIN.tsv", []), ("toy.txt", ["--cases"])])
def test_a_ucr_file(embed, encoder, tmp_path, name, flags):
    (tmp_path / name).write_text("2\t1\t5\t3\n1\t4\t2\tNaN\n")
    keys, vectors = embed(tmp_path / name, *flags)
    assert keys["label"] == ["2", "1"]
    close(vectors, encoder.embed([[1, 5, 3], [4, 2]]))


def test_files_out(run, encoder, sales, tmp_path):
    for name in "e.npy", "e.parquet":
        assert run(sales, "--out", tmp_path / name)[:2] == (0, "")
    close(np.load(tmp_path / "e.npy"), encoder.embed(X))
    close(pd.read_parquet(tmp_path / "e.parquet").drop(columns="store"), encoder.embed(X))


def test_a_terminal_shows_the_first_numbers(run, sales, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, out, err = run(sales)
    assert "e3" in out
    assert "e4" not in out
    assert f"{TINY.width} numbers" in err


def test_chronos_is_an_encoder_too(run, sales, tiny_chronos):
    table = pd.read_csv(io.StringIO(run(sales, "--model", tiny_chronos)[1]), index_col="store")
    expected = tsrt.Encoder.from_pretrained(tiny_chronos, "cpu", "float32").embed(X)
    np.testing.assert_allclose(table, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--stride", 2], "Add --window"),
        (["--out", "e.pkl"], "must end in"),
        (["--cases", "--id", "units"], "add --table"),
        (["--id", "start", "--window", 5], "column 'start' of its own"),
    ],
)
def test_refusals(run, sales, options, message):
    sales.write_text(sales.read_text().replace("store", "start"))
    code, out, err = run(sales, *options)
    assert (code, out) == (2, "")
    assert message in " ".join(err.split())


def test_a_target_that_ended_is_a_channel(embed, encoder, tmp_path):
    values = walks(1, 2, 40).round(3)
    values[0, 1, 10:] = np.nan
    pd.DataFrame(values[0].T, columns=["a", "old"]).to_csv(tmp_path / "a.csv", index=False)
    close(embed(tmp_path / "a.csv")[1], encoder.embed(values))
