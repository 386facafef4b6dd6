import numpy as np
import pytest

from tests.data.reading import saved
from tsrt import InputError
from tsrt.data.cases import read_cases

NAN = np.nan
HEADER = "# a comment\n% another\n@problemName Toy\n@CLASSLABEL True Up down\n@DATA\n"


@pytest.mark.parametrize(
    ("content", "series", "labels"),
    [
        (HEADER + "1,2,?:Up\n\n4, 5:down\n", [[[1, 2, NAN]], [[4, 5]]], ["Up", "down"]),
        (HEADER + "1,2:3:up\n", [[[1, 2], [3, NAN]]], ["Up"]),
        ((HEADER + "1,2:Up\n").replace("\n", "\r\n").encode("utf-16"), [[[1, 2]]], ["Up"]),
        ("@classLabel false\n@data\n1,2:3,4\n", [[[1, 2], [3, 4]]], None),
        ("@targetLabel true\n@data\n1,2:0.5\n", [[[1, 2]]], [0.5]),
        (
            "@timeStamps true\n"
            + HEADER
            + "(2007-01-01 00:01:00,2),(2007-01-01 00:00:00,1):(2007-01-01 00:01:00,?):Up\n",
            [[[1, 2], [NAN, NAN]]],
            ["Up"],
        ),
        ("@timestamps TRUE\n" + HEADER + "(9,1),(10,2):(10,3):Up\n", [[[1, 2], [NAN, 3]]], ["Up"]),
        ("1\t0.5\tNaN\t2\n-1\t3\t4\tNaN\n", [[[0.5, NAN, 2]], [[3, 4]]], ["1", "-1"]),
        ("  1.0000000e+00  5.0e-01  2.0e+00\n", [[[0.5, 2]]], ["1"]),
    ],
)
def test_cases(tmp_path, content, series, labels):
    cases = read_cases(saved(tmp_path, content))
    for case, expected in zip(cases.series, series, strict=True):
        np.testing.assert_array_equal(case, np.array(expected, dtype=float), strict=True)
    assert (None if cases.labels is None else cases.labels.tolist()) == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER, "has no cases"),
        ("@problemName Toy\n", "no @data line"),
        (HEADER + "1,two:Up\n", "line 6, value 2: 'two' is not a number"),
        (HEADER + "1,2:left\n", "line 6: the class 'left' is not one of"),
        (HEADER + "1,2:Up\n1,2\n", "line 7: there is no label"),
        (HEADER + "1,2:Up\n1:2:Up\n", "line 7: 2 channels, where the first case has 1"),
        ("@univariate true\n@data\n1,2:1\n", "have 2 channels, but the header says 1"),
        ("@timeStamps true\n" + HEADER + "1,2:Up\n", r"as \(time,value\)"),
        ("@timeStamps true\n" + HEADER + "(noon,1):Up\n", "'noon' is not a time"),
        ("#DIV/0!\t1.5\t1\n0.5\t2.5\t2\n", "line 1, value 1: '#DIV/0!' is not a number"),
        ("0,5;1,5;1\n1,5;2,5;2\n", "line 1, value 1: '0,5' is not a number"),
        ("date,y\n2024-01-01,3\n", "line 1, value 1: 'y' is not a number"),
    ],
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_cases(saved(tmp_path, content))


def test_a_ucr_file_from_a_spreadsheet(tmp_path):
    rows = '"1.00E+00"\t"5"\t"6"\t"7"\t"9"\n1\t0\t1\t2\t3\n2\t4\t4\t4\t4\n'
    (path := tmp_path / "a_TRAIN.tsv").write_text(rows)
    cases = read_cases(path)
    assert (cases.labels.tolist(), cases.series[0].tolist()) == (["1", "1", "2"], [[5, 6, 7, 9]])
    path.write_text("kind\t0\t1\t2\t3\n" + rows)
    with pytest.raises(InputError, match="line 1 is a header"):
        read_cases(path)


STEPS = np.random.default_rng(0).normal(size=(12, 10)).round(3)
COUNTS = np.random.default_rng(0).poisson(30, size=(12, 10))


def ucr(tmp_path, *columns, header=""):
    rows = np.column_stack([np.asarray(column).astype(str) for column in columns])
    return read_cases(saved(tmp_path, header + "".join("\t".join(row) + "\n" for row in rows)))


@pytest.mark.parametrize("steps", [STEPS, COUNTS, STEPS * (np.arange(10) % 9 > 0)])
@pytest.mark.parametrize("classes", [["1", "2"], ["target", "other"], ["-1", "0", "1"]])
@pytest.mark.parametrize("way", [1, -1], ids=["first", "last"])
def test_the_class_is_found_at_either_end(tmp_path, steps, classes, way):
    labels = np.resize(classes, 12)
    cases = ucr(tmp_path, *[labels, steps][::way])
    assert cases.labels.tolist() == labels.tolist()
    np.testing.assert_array_equal(np.concatenate(cases.series), steps)


@pytest.mark.parametrize("name", ["label", "Class", "target"])
def test_a_header_names_the_class(tmp_path, name):
    cases = ucr(tmp_path, [0, 1, 1], [1, 0, 1], [7, 7, 8], header=f"t1\tt2\t{name}\n")
    assert (cases.labels.tolist(), cases.series[0].tolist()) == (["7", "7", "8"], [[0, 1]])


def test_a_class_that_cannot_be_placed_is_refused(tmp_path):
    with pytest.raises(InputError, match="could each hold the classes"):
        ucr(tmp_path, range(12), STEPS, [1, 2] * 6)
    with pytest.raises(InputError, match="neither the first column nor the last"):
        ucr(tmp_path, STEPS)
    with pytest.raises(InputError, match="more than steps"):
        ucr(tmp_path, range(12), STEPS[:, :2], [1, 2] * 6, header="id\tt1\tt2\tlabel\n")
