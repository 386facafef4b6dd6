import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tsrt

VALUES = np.sin(np.arange(240) * np.pi / np.array([[6], [10], [4], [15]])) + 3


@pytest.fixture
def table(tmp_path):
    days = pd.date_range("2024-01-01", periods=240)
    frames = [
        pd.DataFrame({"date": days, "store": store, "sales": sales, "visits": visits})
        for store, (sales, visits) in zip(["$a_$", "b"], VALUES.reshape(2, 2, -1), strict=True)
    ]
    pd.concat(frames).to_csv(path := tmp_path / "shops.csv", index=False)
    return path


def test_an_array_holds_every_target_of_every_id(run_tsrt, table, tmp_path):
    out = tmp_path / "images.npy"
    code, _, error = run_tsrt(
        "image", table, "--method", "gaf", "--field", "difference", "--size", "16x20", "--out", out
    )
    assert code == 0
    assert "4 x 16 x 20" in error
    np.testing.assert_allclose(
        np.load(out), tsrt.to_image(VALUES, "gaf", (16, 20), field="difference"), atol=1e-5
    )
    assert (
        run_tsrt("image", table, "--method", "mvh", "--size", "none", "--last", 9, "--out", out)[0]
        == 0
    )
    np.testing.assert_allclose(np.load(out), VALUES.reshape(2, 2, -1)[..., -9:], atol=1e-5)


def test_one_series_gives_a_bare_picture(run_tsrt, table, tmp_path):
    out = tmp_path / "line.png"
    assert (
        run_tsrt(
            "image", table, "--method", "line", "--series", "b", "--target", "visits", "--out", out
        )[0]
        == 0
    )
    np.testing.assert_allclose(
        np.asarray(Image.open(out)) / 255, tsrt.to_image(VALUES[3], "line"), atol=0.003
    )


@pytest.mark.parametrize(
    ("method", "titles"),
    [
        ("all", ["line: line plot", "uvh: folded at 12 steps", "mvh: all 2 targets"]),
        ("rp", ["$a_$, sales", "$a_$, visits", "b, sales"]),
    ],
)
def test_sheets_are_labelled(run_tsrt, table, tmp_path, monkeypatch, method, titles):
    from matplotlib.figure import Figure

    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (figures.append(a[0]), save(*a, **k)))
    assert run_tsrt("image", table, "--method", method, "--out", tmp_path / "sheet.png")[0] == 0
    assert Image.open(tmp_path / "sheet.png").width == 1200
    assert len(figures[0].axes) == (8 if method == "all" else 4)
    assert [axes.get_title("left") for axes in figures[0].axes[:3]] == titles


def test_an_svg_sheet_keeps_any_script(run_tsrt, tmp_path):
    pd.DataFrame({"東京": VALUES[0]}).to_csv(file := tmp_path / "one.csv", index=False)
    code, _, error = run_tsrt("image", file, "--method", "line", "--out", tmp_path / "one.svg")
    assert (code, "No font" in error) == (0, False)
    assert "東京</text>" in (tmp_path / "one.svg").read_text("utf-8")


def test_target_chooses_a_cases_channel(run_tsrt, tmp_path):
    (file := tmp_path / "toy.ts").write_text("@data\n1,2,4:3,1,0\n5,6,6:9,7,8\n")
    request = "image", file, "--method", "mvh", "--size", "none", "--out", tmp_path / "one.npy"
    assert run_tsrt(*request, "--target", 1)[0] == 0
    assert np.load(tmp_path / "one.npy").tolist() == [[[3, 1, 0]], [[9, 7, 8]]]
    assert "no channel '2'" in run_tsrt(*request, "--target", 2)[2]


@pytest.mark.parametrize(
    ("name", "flags"), [("Toy_TRAIN.tsv", []), ("Toy_TEST.txt", []), ("toy.tsv", ["--cases"])]
)
def test_reads_a_classification_file(run_tsrt, tmp_path, name, flags):
    (file := tmp_path / name).write_text("1\t1\t2\t4\n2\t3\t1\t0\t5\n")
    assert run_tsrt("image", file, *flags, "--method", "rp", "--out", tmp_path / "rp.npy")[0] == 0
    np.testing.assert_array_equal(
        np.load(tmp_path / "rp.npy"), tsrt.to_image([[1, 2, 4], [3, 1, 0, 5]], "rp")
    )


@pytest.mark.parametrize(
    ("arguments", "name", "message"),
    [
        ("--method all", "x.npy", "draws a sheet"),
        ("--method gaf", "x.gif", "must end in one of .png, .svg, .npy"),
        ("--method gaf --period 7", "x.png", "--period is for uvh, not for gaf"),
        ("--method gaf --size big", "x.png", "--size is a number"),
        ("--method gaf --size 99999", "x.npy", "at most 32,768"),
        ("--method uvh --size none", "x.npy", "differ in shape"),
        ("--series c", "x.png", "no series 'c'. Its first are '$a_$', 'b'"),
    ],
)
def test_bad_requests_write_nothing(run_tsrt, table, tmp_path, arguments, name, message):
    code, _, error = run_tsrt("image", table, *arguments.split(), "--out", tmp_path / name)
    assert code == 2
    assert message in error
    assert not (tmp_path / name).exists()


def test_a_target_that_ended_is_drawn_where_it_has_values(run_tsrt, tmp_path):
    path, out = tmp_path / "ended.csv", tmp_path / "images.npy"
    pd.DataFrame({"a": pd.Series(VALUES[0]), "old": pd.Series(VALUES[1, :99])}).to_csv(path)
    for options, count in ([], 2), (["--last", 50], 1):
        error = run_tsrt("image", path, "--method=line", "--size=8", "--out", out, *options)[2]
        assert f"an array of {count} x 8 x 8" in error
