import io

import numpy as np
import pandas as pd
import pytest

from tests.classify.shapes import trends
from tsrt import InputError
from tsrt.classify.files import Fitted, read_case_table
from tsrt.data.options import ReadOptions


def write_ts(path, X, y=None):
    header = "@classLabel " + ("false" if y is None else "true " + " ".join(sorted(set(y))))
    cases = [":".join(",".join(map(str, channel)) for channel in case) for case in X]
    lines = cases if y is None else [f"{case}:{name}" for case, name in zip(cases, y, strict=True)]
    path.write_text("\n".join([header, "@data", *lines]) + "\n")
    return path


def long_table(X, y):
    count, _, length = X.shape
    keys = {"run_id": np.repeat(range(count), length), "step": np.tile(range(length), count)}
    channels = {"left": X[:, 0].ravel(), "right": -X[:, 1].ravel()}
    return pd.DataFrame(keys | channels | {"kind": y.repeat(length)})


@pytest.fixture
def classify(run_tsrt, swin):
    def run(*arguments, model=swin):
        code, out, err = run_tsrt("classify", *arguments, "--model", model, "--precision=float32")
        return (pd.read_csv(io.StringIO(out)) if out else code), err

    return run


@pytest.fixture
def train(tmp_path):
    return write_ts(tmp_path / "train.ts", *trends())


def test_fits_scores_saves_and_labels(classify, train, tmp_path):
    X, y = trends(9, seed=1)
    test = write_ts(tmp_path / "test.ts", X, ["up", *y[1:]])
    table, err = classify(train, test, "--save", tmp_path / "saved", "--plot", tmp_path / "m.svg")
    assert table.columns.tolist() == ["case", "label", "prediction", "probability"]
    assert table["prediction"].tolist() == y.tolist()
    assert "Accuracy on test.ts: 88.9% (8 of 9)" in err
    rows = [line.split() for line in err.splitlines()]
    assert all(row.split() in rows for row in ["down 2 0 0", "flat 0 3 0", "up 1 0 3"])
    assert "88.9%" in (tmp_path / "m.svg").read_text()

    new = write_ts(tmp_path / "new.ts", X)
    again, err = classify(new, "--probabilities", model=tmp_path / "saved")
    assert "ccuracy" not in err
    pd.testing.assert_frame_equal(again.iloc[:, :3], table.drop(columns="label"))
    np.testing.assert_allclose(again[["p(down)", "p(flat)", "p(up)"]].sum(axis=1), 1)


def test_one_file_is_scored_by_leaving_each_case_out(classify, tmp_path):
    noise = np.random.default_rng(0).normal(size=(30, 1, 40))
    table, err = classify(write_ts(tmp_path / "noise.ts", noise, ["a", "b"] * 15))
    assert "Leave-one-out accuracy" in err
    assert (table["label"] == table["prediction"]).mean() < 0.8  # the head has seen none of them


def test_a_table_with_a_row_for_each_case(classify, tmp_path):
    for name, seed, spelling in ("a", 0, int), ("b", 1, float):
        frame = pd.DataFrame(trends(seed=seed)[0][:, 0]).add_prefix("t")
        frame.insert(0, "id", [f"=s{index}" for index in range(18)])
        frame.assign(Class=(np.arange(18) % 3).astype(spelling)).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    table, err = classify(tmp_path / "a.csv", tmp_path / "b.csv")
    assert "100.0% (18 of 18)" in err
    assert table["id"][0] == "'=s0"


def test_a_long_tables_channels_are_matched_by_name(classify, tmp_path):
    a, b, saved = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "saved"
    long_table(*trends()).to_csv(a, index=False)
    new = long_table(*trends(seed=1))
    new[["run_id", "step", "right", "left"]].to_csv(b, index=False)
    table, _ = classify(a, b, "--label=kind", "--time=step", "--save", saved)
    assert table["prediction"].tolist() == trends()[1].tolist()
    pd.testing.assert_frame_equal(classify(b, "--time=step", model=saved)[0], table)

    new.rename(columns={"left": "other"}).to_csv(b, index=False)
    assert "lacks 'left'" in classify(b, "--time=step", model=saved)[1]
    new.assign(kind=new["kind"].mask(new["step"] > 9, "x")).to_csv(b, index=False)
    assert "shares its id with another label" in classify(b, "--label=kind", "--time=step")[1]


def test_labels_stay_text_and_new_ones_count_as_wrong(classify, tmp_path):
    X, _ = trends()
    train = write_ts(tmp_path / "a.ts", X, ["[red]", "$x$", "=1+1"] * 6)
    test = write_ts(tmp_path / "b.ts", X, ["[red]", "\x1b[2J", "=1+1"] * 6)
    table, err = classify(train, test, "--plot", tmp_path / "m.svg")
    assert table["prediction"][:3].tolist() == ["[red]", "$x$", "'=1+1"]
    assert "\x1b" not in err
    assert all(text in err for text in ["[red]", "count as wrong", "(12 of 18)"])
    assert ">$x$<" in (tmp_path / "m.svg").read_text()


def test_many_classes_show_the_commonest_mistakes():
    from tsrt.classify.confusion import as_text, confusion_matrix

    labels = np.array([*range(40), 7, 7, 3]).astype(str)
    matrix = confusion_matrix(labels, np.array([*range(40), 10, 10, 2]).astype(str))
    assert matrix.index.tolist() == [str(n) for n in range(40)]
    assert as_text(matrix) == "7 was taken for 10: 2\n3 was taken for 2: 1"


def test_refusals(classify, train, swin, tmp_path):
    X, y = trends()
    bare, saved = write_ts(tmp_path / "bare.ts", X), tmp_path / "saved"
    pd.DataFrame(X[:, 0]).add_prefix("t").to_csv(table := tmp_path / "t.csv", index=False)
    classify(train, "--save", saved)
    for arguments, model, message in [
        ([write_ts(tmp_path / "one.ts", X, ["a"] * 18)], swin, "only one class"),
        ([train, write_ts(tmp_path / "thin.ts", X[:, :1], y)], swin, "1 channel"),
        ([tmp_path / "thin.ts"], saved, "1 channel"),
        ([bare], swin, "no class labels"),
        ([table], swin, "--label"),
        ([train, "--id=x"], swin, "no reading option"),
        ([train, bare, "--plot", tmp_path / "m.png"], swin, "Drop --plot"),
        ([train, table, "--out", table], swin, "would overwrite"),
        ([train, "--save", swin], swin, "holds another model"),
        ([train, "--method=gram"], swin, "no method"),
        ([train, bare], saved, "fitted already"),
    ]:
        code, err = classify(*arguments, model=model)
        assert code == 2
        assert message in err


@pytest.mark.parametrize(
    ("header", "steps"),
    [("Sample,t1,t2,t3,t4", 4), ("t,t+1,t+2,t+3,t+4", 5), ("mon,tue,wed,thu,fri", 5)],
)
def test_a_column_before_the_numbered_steps_is_no_step(tmp_path, header, steps):
    (path := tmp_path / "cases.csv").write_text(f"{header},label\n1001,1,2,3,4,a\n1002,4,3,2,1,b\n")
    source = read_case_table(path, ReadOptions(), None, needs_label=True)
    assert source.series[0].tolist() == [[1001, 1, 2, 3, 4][-steps:]]


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("", ["0", "1", "0"]),
        ("t1,t2,t3,target\n", ["0", "1", "0"]),
        ("1,2,3,class\n", ["0", "1", "0"]),
        ("t1,t2,t3,kind\n", None),
    ],
)
def test_a_class_after_the_steps_is_no_step(tmp_path, header, labels):
    (path := tmp_path / "a.csv").write_text(f"{header}0.5,1.5,2.5,0\n3.5,2,1.5,1\n1.5,2,3.5,0\n")
    source = read_case_table(path, ReadOptions(), None, needs_label=False)
    assert source.series[0].tolist() == [[0.5, 1.5, 2.5]]
    assert (None if source.labels is None else source.labels.tolist()) == labels


def test_a_target_that_changes_within_a_case_is_its_values(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,step,target\na,0,1\na,1,0\nb,0,0\nb,1,1\n")
    source = read_case_table(path, ReadOptions(), None, needs_label=False)
    assert (source.labels, source.series[0].tolist()) == (None, [[1, 0]])


def test_text_before_the_steps_is_offered_as_the_id(tmp_path):
    (path := tmp_path / "a.csv").write_text("run,am,pm,label\nr0,0,1,a\nr1,1,0,b\nr2,0,0,a\n")
    with pytest.raises(InputError, match=r"'run' holds text.* --id"):
        read_case_table(path, ReadOptions(), None, needs_label=False)


def read_text(folder, text, fitted=None, **options):
    (path := folder / "a.csv").write_text(text)
    return read_case_table(path, ReadOptions(**options), None, False, fitted)


@pytest.mark.parametrize("fitted", [None, Fitted(1, None), Fitted(1, ["t1\tt2\tt3"])])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("step,x\n0,5\n1,3\n2,4\n", {}),
        ("step,target\n0,5\n1,3\n2,4\n", {}),
        ("n,x\n0,5\n1,3\n2,4\n", {"time": ["n"]}),
        ("date,x,label\n2024-01-03,4,a\n2024-01-02,3,a\n2024-01-01,5,a\n", {}),
        ("x\n5\n3\n4\n", {}),
    ],
)
def test_one_series_is_one_case(tmp_path, text, options, fitted):
    source = read_text(tmp_path, text, fitted, **options)
    assert [case.tolist() for case in source.series] == [[[5, 3, 4]]]
    assert source.keys.to_dict("list") == {"case": [0]}


def test_the_fitted_channels_say_which_way_time_runs(tmp_path):
    text = "s1,s2,s3\n1,2,3\n4,6,5\n"
    assert read_text(tmp_path, text, Fitted(3, ["s1", "s2", "s3"])).series[0].shape == (3, 2)
    assert read_text(tmp_path, text, Fitted(1, None)).series[0].shape == (1, 3)
    assert len(read_text(tmp_path, "am,pm\n1,2\n4,3\n", Fitted(1, ["am\tpm"])).series) == 2


def test_a_few_numbered_columns_of_runs_are_channels(tmp_path):
    rows = "".join(f"{i // 5},{i % 3},{i % 4},{i},{'ab'[i // 5]}\n" for i in range(10))
    source = read_text(tmp_path, "run,s1,s2,s3,label\n" + rows)
    assert [case.shape for case in source.series] == [(3, 5)] * 2


def test_dated_rows_of_numbered_steps_are_cases(tmp_path):
    text = "date,q1,q2,q3,label\n2024-01-01,1,2,3,a\n2024-01-02,3,1,2,b\n"
    assert read_text(tmp_path, text).keys["date"].tolist() == ["2024-01-01", "2024-01-02"]


def test_an_id_is_inferred_as_other_commands_infer_it(classify, tmp_path):
    path, saved = tmp_path / "a.csv", tmp_path / "saved"
    runs = long_table(*trends()).rename(columns={"run_id": "take", "kind": "label"})
    runs.assign(take="r" + runs["take"].astype(str)).to_csv(path, index=False)
    assert classify(path, "--save", saved)[0]["take"].tolist() == [f"r{i}" for i in range(18)]
    runs.drop(columns="label").to_csv(path, index=False)
    assert classify(path, model=saved)[0]["prediction"].tolist() == trends()[1].tolist()


def test_cases_that_follow_one_another_need_their_id(tmp_path):
    steps = pd.DataFrame({"step": range(10), "x": np.sin(range(10))})
    text = steps.assign(run=np.arange(10) // 5).to_csv(index=False)
    with pytest.raises(InputError, match="--id run"):
        read_text(tmp_path, text)
    assert [len(read_text(tmp_path, text, ids=ids).series) for ids in (["run"], ())] == [2, 1]
    with pytest.raises(InputError, match=r"'label' changes.* --id"):
        read_text(tmp_path, steps.assign(label=list("aaaaabbbbb")).to_csv(index=False))


def test_steps_are_matched_by_name(classify, tmp_path):
    X, y = trends()
    wide = pd.DataFrame(X[:, 0]).add_prefix("t").assign(label=y)
    train, test, folder = tmp_path / "train.csv", tmp_path / "test.csv", tmp_path / "saved"
    wide.to_csv(train, index=False)
    expected, _ = classify(train, train, "--save", folder)
    wide.iloc[:, ::-1].to_csv(test, index=False)
    pd.testing.assert_frame_equal(classify(train, test)[0], expected)
    pd.testing.assert_frame_equal(classify(test, model=folder)[0], expected)
    wide.rename(columns=lambda name: name.replace("t", "step")).to_csv(test, index=False)
    pd.testing.assert_frame_equal(classify(test, model=folder)[0], expected)
    wide.iloc[:, :0:-1].to_csv(test, index=False)
    code, err = classify(test, model=folder)
    assert code == 2
    assert "another order" in " ".join(err.split())
