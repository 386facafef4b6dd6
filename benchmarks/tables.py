"""Stored benchmark results as Markdown tables and a chart. `measure` makes the records."""

import re
from collections import defaultdict
from dataclasses import dataclass

TITLES = {  # in the page's order; any other file follows under its own name
    "chronos2": "Forecasting",
    "process": "Commands",
    "reading": "Reading files",
    "backtesting": "Backtests and fine-tuning",
    "serving": "Serving",
    "export": "Export",
    "context": "Forecasts with text",
    "questions": "Questions",
    "embedding": "Embedding",
    "imaging": "Imaging",
    "classifying": "Classifying",
    "vision_forecasting": "Vision forecasting",
    "sampling": "Sampling",
    "grpo": "GRPO",
    "logprobs": "Token log-probabilities",
}
DEFAULT_TARGETS = {"default": 2}


def by_case(records):
    cases = defaultdict(list)
    for record in records:
        cases[record["case"]].append(record)
    return cases


class Row:
    """One of our settings in one case, beside the others that were timed with it."""

    def __init__(self, ours, records):
        floors = [r for r in records if r["contender"].startswith(("copy", "fill", "floor"))]
        self.peers = [r for r in records if not is_ours(r) and r not in floors]
        self.ours, self.times = ours, {r["contender"]: r["ms"] for r in records}
        if self.peers:
            self.default, self.best = self.peers[0], min(self.peers, key=lambda r: r["ms"])
            self.times |= {"default": self.default["ms"], "best": self.best["ms"]}
        if floor := floors[0]["ms"] if floors else ours.get("floor_ms"):
            self.times["floor"] = floor
        self.targets = ours.get("targets", DEFAULT_TARGETS if self.peers else {})
        self.misses = [name for name, least in self.targets.items() if self.ratio(name) < least]

    def ratio(self, name):
        return self.times.get(name, 0) / self.ours["ms"]

    def cells(self):
        ours, times = self.ours, self.times
        setting = ours["contender"].removeprefix("tsrt").strip(" ,")
        case = re.sub(r"(,? on (cpu|cuda)|, GPU|, cuda)$", "", ours["case"])
        peers = ["", ""]
        if self.peers:
            peers = [self._peer(self.default), self._peer(self.best) * (self.best != self.default)]
        compared = [ours, *self.peers[:1]]
        return [
            case + (f": {setting}" if setting else ""),
            ours.get("via", "Python"),
            f"{number(ours['ms'])} ±{ours['spread']:.0%}",
            *peers,
            f"{number(times['floor'])} ({self.ratio('floor'):.0%})" if "floor" in times else "",
            " / ".join(
                f"{number(r['p50_ms'])}, {number(r['p99_ms'])}" for r in compared if "p99_ms" in r
            ),
            " / ".join(f"{r['error']:.0e}" for r in compared if "error" in r and "error" in ours),
            " / ".join(f"{r['peak_mb']:,.0f}" for r in compared if "peak_mb" in r),
            ", ".join(
                f"**missed {least:.3g}x {name}**" if name in self.misses else f"{least:.3g}x {name}"
                for name, least in self.targets.items()
            ),
        ]

    def _peer(self, record):
        name = record["contender"]
        return f"{number(record['ms'])} (**{number(self.ratio(name), 2)}x**) {name}"


@dataclass
class Feature:
    name: str
    method: str
    records: list

    @property
    def place(self):
        return [*TITLES, self.name].index(self.name)

    @property
    def title(self):
        return TITLES.get(self.name, self.name.replace("_", " ").capitalize())

    @property
    def rows(self):
        """Each case's default setting, and any other that has targets of its own."""
        return [
            Row(ours, records)
            for records in by_case(self.records).values()
            for index, ours in enumerate(filter(is_ours, records))
            if index == 0 or "targets" in ours
        ]


def is_ours(record):
    return record["contender"].startswith("tsrt")


def number(value, digits=3):
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}"


def table(header, rows):
    """Markdown, without the columns that are empty."""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line[i] for i in kept)} |\n" for line in lines)


def page(features, chart, on_gpu):
    header = ["Case", "Through", "tsrt, ms", "Peer's default", "Peer's best", "Floor"]
    header += ["p50, p99 ms", "Error", "Peak MB", "Targets"]
    rows = [row for feature in features for row in feature.rows]
    judged, missed = (sum(bool(getattr(row, x)) for row in rows) for x in ("targets", "misses"))
    text = (
        f"\nOf {judged} rows with a target, {missed} miss one.\n\n"
        f"![Each case's speed as a multiple of its peer's]({chart})\n"
    )
    for feature in features:
        text += f"\n## {feature.title}\n\n{feature.method}\n\n"
        command = f"gpu_check.py -k test_{feature.name}" if on_gpu else f"report.py {feature.name}"
        machines = "; and ".join(dict.fromkeys(row.ours["machine"] for row in feature.rows))
        text += f"`python benchmarks/{command}`, on {machines}:\n\n"
        text += table(header, [row.cells() for row in feature.rows])
    return text


def chart(features, path):
    from matplotlib.figure import Figure

    from tsrt.plots import save_figure

    shown = [(f.title, rows) for f in features if (rows := [row for row in f.rows if row.peers])]
    figure = Figure(figsize=(9, 1.2 + 0.33 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for name, shift, colour in ("default", -0.14, "#1f6fb2"), ("best", 0.14, "#e08a1e"):
        points = [(r.ratio(name), y + shift) for y, (_, rows) in enumerate(shown) for r in rows]
        label = f"against the peer's {name}"
        axes.scatter(*zip(*points, strict=True), s=18, color=colour, alpha=0.75, label=label)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.axvline(2, color="0.3", linewidth=1, linestyle=":")
    axes.set(xscale="log", xlabel="How many times faster tsrt is; a point for each case")
    axes.set_yticks(range(len(shown)), [title for title, _ in shown])
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    save_figure(figure, path)
