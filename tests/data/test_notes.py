import warnings

import numpy as np
import pandas as pd
import pytest

from tests.data.reading import dated, read, saved, wave
from tsrt import InputError, InputWarning
from tsrt.data.notes import read_notes

pytestmark = pytest.mark.filterwarnings("error")


def panel_of(start="2024-01-01", count=60, freq="D", **options):
    return read(dated(pd.date_range(start, periods=count, freq=freq, **options)))


def placed(source, panel, **options):
    """(the time at which it is first visible, text) for each note on the first series."""
    times = panel.series[0].times().astype(str)
    notes = read_notes(source, panel, **options)[0].visible()
    return [(times[note.step] if note.step >= 0 else "before", note.text) for note in notes]


def test_a_report_that_quotes_next_weeks_price_waits_until_that_price_is_observed(tmp_path):
    """Time-MMD's Energy: prices on Mondays, and reports from Monday to Friday, newest first."""
    mondays = pd.date_range("2011-01-03", periods=40, freq="7D")
    prices = np.round(3 + np.arange(40) / 1000, 3)
    reports = pd.DataFrame(
        {
            "start_date": mondays[:-1],
            "end_date": mondays[:-1] + pd.Timedelta(days=4),
            "fact": [f"The price rose, to {price}" for price in prices[1:]],
            "preds": "NA\n\nNote: nothing to go on.;NA",
        }
    )
    file = saved(tmp_path, reports[::-1].reset_index(drop=True).to_csv())
    (notes,) = read_notes(file, read(dated(mondays, OT=prices)))
    for origin in range(1, 41):
        quoted = [float(note.text.split()[-1]) for note in notes.visible(origin)]
        assert quoted == prices[1:origin].tolist()
    assert notes.notes[0].date == "2011-01-03 to 2011-01-07"
    assert not notes.model_written


@pytest.mark.parametrize("freq", ["D", "B", "W-WED", "MS", "ME", "QS"])
def test_a_note_is_visible_exactly_when_its_end_has_been_observed(freq):
    rng, panel = np.random.default_rng(0), panel_of(freq=freq)
    times = panel.series[0].times()
    ends = times[0] + pd.to_timedelta(rng.integers(-200, (times[-1] - times[0]).days, 80), "D")
    frame = pd.DataFrame({"start": ends - pd.Timedelta(days=9), "end": ends})
    (notes,) = read_notes(frame.assign(text=[f"n {i}" for i in range(80)]), panel)
    for origin in range(1, 61):
        expected = {f"n {i}" for i in np.flatnonzero(ends <= times[origin - 1])}
        assert {note.text for note in notes.visible(origin)} == expected


STRIKE = 'Strike, with "pickets"; output halves'
QUOTED = '"Strike, with ""pickets""; output halves"'


@pytest.mark.parametrize(
    "content",
    [
        f"date,text\n2024-01-15,{STRIKE}\n2024-01-20,Back\n",
        f"Date, Note\r\n2024-01-15, {QUOTED}\r\n\r\n2024-01-20, Back",
        f"2024-01-20,Back\n2024-01-15,{STRIKE}\n",
        f"# log\n- 2024-01-15: {STRIKE}\n- 2024-01-20 - Back\n",
        f"Jan 15, 2024, {STRIKE}\n20 January 2024 Back\n",
        f"when;what\n15.01.2024;{STRIKE}\n20.01.2024;Back\n",
        f"date\ttext\n1/15/2024\t{STRIKE}\n2024-01-20\tBack\n",
        f"2024-01-10 to 2024-01-15: {STRIKE}\n2024-01-20 Back\n",
        f"start,end,text\n2024-01-10,2024-01-15,{STRIKE}\n2024-01-20,,Back\n",
        f"date,author,text\n2024-01-15,Ann,{STRIKE}\n2024-01-20,Bo,Back\n",
        f"text,date\n{QUOTED},2024-01-15\nBack,2024-01-20\n",
        f"year,month,day,text\n2024,1,15,{STRIKE}\n2024,1,20,Back\n",
        f"date,text\n20240115,{STRIKE}\n20240120,Back\n20240120,Back\n20240121,NA\n",
        f"date,text,\n45306,{STRIKE},\n45311,Back,\n",
        f"2024-01-10,2024-01-15,{STRIKE}\nJan 18, 2024 - Jan 20, 2024: Back\n",
        '2024-01-15 Strike, with "pickets";\n   output halves\n2024-01-20 Back',
        f"date,text\n2024-01-15,{STRIKE}\n2024-01-20,Back\n".encode("utf-16"),
    ],
)
def test_notes_as_people_type_them(tmp_path, content):
    expected = [("2024-01-15", STRIKE), ("2024-01-20", "Back")]
    assert placed(saved(tmp_path, content), panel_of()) == expected


def test_a_date_inside_a_quoted_note_starts_no_note(tmp_path):
    file = saved(tmp_path, 'date,text\n2024-02-01,"Recap:\n2024-01-05, prices fell"\n')
    assert placed(file, panel_of()) == [("2024-02-01", "Recap: 2024-01-05, prices fell")]


@pytest.mark.parametrize("separator", [", ", " - ", ": "])
def test_text_may_begin_with_a_date(tmp_path, separator):
    file = saved(tmp_path, f"2024-01-05{separator}March 2024 looks weak\n")
    assert placed(file, panel_of()) == [("2024-01-05", "March 2024 looks weak")]


def test_several_sources_of_any_format_are_merged_in_order(tmp_path):
    frame = pd.DataFrame({"date": ["2024-01-09", "2023-01-01"], "headline": ["b", "old"]})
    frame.to_parquet(tmp_path / "a.parquet")
    lines = saved(tmp_path, '[{"date": "2024-01-03", "title": "a", "body": "more"}]', "b.json")
    assert placed([tmp_path / "a.parquet", lines, frame], panel_of()) == [
        ("before", "old"),
        ("2024-01-03", "a more"),
        ("2024-01-09", "b"),
    ]


@pytest.mark.parametrize(
    ("freq", "date", "first_visible"),
    [
        ("h", "2024-01-02", "2024-01-02 23:00:00"),
        ("h", "2024-01-02 00:00", "2024-01-02 00:00:00"),
        ("h", "2024-01-02 09:30", "2024-01-02 10:00:00"),
        ("D", "2024-01-02 09:30", "2024-01-03"),
        ("D", "2024-01", "2024-01-31"),
        ("D", "Jan 2024", "2024-01-31"),
        ("D", "2024-W02", "2024-01-14"),
        ("MS", "2024-02", "2024-02-01"),
        ("MS", "2024-Q2", "2024-06-01"),
        ("MS", "2024", "2024-12-01"),
    ],
)
def test_a_date_waits_for_the_last_step_of_the_period_that_it_names(freq, date, first_visible):
    notes = pd.DataFrame({"date": [date], "text": "a note"})
    assert placed(notes, panel_of(freq=freq)) == [(first_visible, "a note")]


def test_time_zones(tmp_path):
    file = saved(tmp_path, "2024-01-02T09:00Z,a\n2024-01-02T09:00-05:00,b\n2024-01-02 09:00,c\n")
    assert placed(file, panel_of(freq="h", tz="Europe/Paris")) == [
        ("2024-01-02 09:00:00+01:00", "c"),
        ("2024-01-02 10:00:00+01:00", "a"),
        ("2024-01-02 15:00:00+01:00", "b"),
    ]
    with pytest.raises(InputError, match="Give both a zone"):
        read_notes(file, panel_of(freq="h"))
    with pytest.warns(InputWarning, match="has no time zone"):
        assert {time for time, _ in placed(file, panel_of())} == {"2024-01-03"}


def test_years_and_numbered_steps(tmp_path):
    years = read(pd.DataFrame({"year": range(1990, 2010), "y": wave(20)}))
    assert placed(saved(tmp_path, "year,note\n1995,a\n"), years) == [("1995", "a")]
    assert placed(saved(tmp_path, "1995-06-01,a\n"), years) == [("1996", "a")]
    steps = read(pd.DataFrame({"y": wave(20)}))
    assert placed(saved(tmp_path, "step,note\n7,a, b\n"), steps) == [("7", "a, b")]
    with pytest.raises(InputError, match="not of the same kind"):
        read_notes(saved(tmp_path, "1995-06-01,a\n"), steps)


@pytest.mark.parametrize("header", ["Store,target_name", "shop,about"])
def test_ids_and_targets(tmp_path, header):
    days = pd.date_range("2024-01-01", periods=20)
    shops = [dated(days, store=store, sales=wave(20), visits=wave(20) * 2) for store in "AB"]
    panel = read(pd.concat([shops[0], shops[1][:10]]))
    rows = ["02,A,,a", "03,B,visits,b", "04,,,all", "05,C,,stray", "15,,,only A has reached"]
    file = saved(tmp_path, f"date,{header},text\n" + "".join(f"2024-01-{r}\n" for r in rows))
    with pytest.warns(InputWarning, match=r"1 note on series that are not in df \(row 5\)"):
        a, b = read_notes(file, panel)
    assert [note.text for note in a.visible()] == ["a", "all", "only A has reached"]
    assert [note.text for note in b.visible(target="visits")] == ["b", "all"]
    assert [note.text for note in b.visible(target="sales")] == ["all"]


def test_a_note_from_after_the_history_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(InputWarning, match=r"1 note dated 2024-03-01, which had not ended"):
        found = placed(saved(tmp_path, "2024-02-29,now\n2024-03-01,later\n"), panel_of())
    assert found == [("2024-02-29", "now")]


def test_an_end_with_last_years_number_does_not_show_the_note_early():
    notes = pd.DataFrame({"start_date": ["2023-12-26"], "end_date": "2023-01-02", "fact": "week"})
    with pytest.warns(InputWarning, match="end before they start"):
        assert placed(notes, panel_of("2023-12-01")) == [("2024-01-02", "week")]


def test_only_time_mmds_fillers_are_dropped():
    facts = ["NASA launched.", "NA (nothing found)", "NAHere is the summary:"]
    notes = pd.DataFrame({"date": "2024-01-02", "fact": facts, "preds": ["NA;Up.", "NA;NA", None]})
    assert placed(notes, panel_of()) == [("2024-01-02", "NASA launched. Up.")]
    notes = pd.DataFrame({"date": ["2024-01-02"], "text": "NA sales rose"})
    assert placed(notes, panel_of()) == [("2024-01-02", "NA sales rose")]


@pytest.mark.parametrize("mark", [{"foresight": [0, None]}, {"written_by": ["model:x", "Ann"]}])
def test_notes_that_saw_the_future_never_pass_unnoticed(mark):
    notes = pd.DataFrame({"date": ["2024-01-02", "2024-01-03"], "text": ["a", "b"], **mark})
    with pytest.raises(InputError, match="1 note came from tsrt annotate"):
        read_notes(notes, panel_of())
    with pytest.warns(InputWarning, match="shown the future"):
        read_notes(notes, panel_of(), "warn")
    (allowed,) = read_notes(notes, panel_of(), "allow")
    assert allowed.model_written
    assert [note.foresight for note in allowed.notes] == [0, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,text\n2024-01-02,a\nsoon,b\n", "row 3: 'soon,b' does not begin with a date"),
        ("date,text\n2024-01-02,a\n2024-13-45,b\n", "row 3: '2024-13-45' is no date"),
        ("date,id,text\n2024-01-02,x,a\n,x,b\n", "row 3: there is no date"),
        ('date,id,text\n2024-01-02,x,"a\n2024-02-02,x,b\n', "row 2: unexpected end"),
        ("date,text\n01/02/2024,a\n01/03/2024,b\n", "--day-first or --month-first"),
        ("date,x,y\n2024-01-02,1,2\n", "no column of text"),
        ("date,value\n2024-01-02,1\n2024-01-03,2.5\n", "no column of text"),
        ("A strike is coming.\nIt will be long.\n", "no column of dates"),
    ],
)
def test_bad_notes_are_refused(tmp_path, content, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match=message):
        read_notes(saved(tmp_path, content), panel_of())


def test_an_empty_table_is_no_notes(tmp_path):
    for empty in saved(tmp_path, "date,text\n"), pd.DataFrame({"date": [], "text": []}):
        with pytest.warns(InputWarning, match="no notes"):
            assert placed(empty, panel_of()) == []


def test_day_first_settles_ambiguous_dates(tmp_path):
    file = saved(tmp_path, "01/02/2024,a\n")
    assert placed(file, panel_of(), day_first=True) == [("2024-02-01", "a")]
    assert placed(file, panel_of(), day_first=False) == [("2024-01-02", "a")]


def test_a_first_note_is_never_dropped_in_silence(tmp_path):
    rest = "\n2024-01-20 Back\n"
    pasted = saved(tmp_path, "2024-01-15\N{NO-BREAK SPACE}Strike" + rest)
    assert placed(pasted, panel_of()) == [("2024-01-15", "Strike"), ("2024-01-20", "Back")]
    with pytest.warns(InputWarning, match="left out 'Jan 15 Strike', which does not begin"):
        assert len(placed(saved(tmp_path, "Jan 15 Strike" + rest), panel_of())) == 1
