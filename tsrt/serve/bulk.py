"""Forecasts of a Parquet set too large for one machine, on Ray Data.

Rows are shuffled into shards of whole ids. Each shard is then read and forecast exactly as one
process would a file, and becomes one file of the result.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import tsrt
from tsrt.data.options import ReadOptions
from tsrt.data.reader import read_panel
from tsrt.data.table import Table, tidy
from tsrt.data.tasks import Floats
from tsrt.data.values import extremes, find_sentinels
from tsrt.data.wording import listed
from tsrt.errors import InputError, collecting_warnings, first_line, warn
from tsrt.files import atomic_folder
from tsrt.forecast.frames import add_forecast, value_columns, with_median
from tsrt.names import DEFAULT_FORECASTER
from tsrt.progress import progress_bar
from tsrt.serve.cluster import connected, gpus_for, portable

SHARD_ROWS = 2_000_000
_SHARD = "__tsrt_shard"
_MOST_WARNINGS = 10
_WORKER_CPUS = 4


@dataclass(frozen=True)
class BulkForecast:
    options: ReadOptions
    horizon: int
    levels: Sequence[float] = (0.1, 0.5, 0.9)
    model: str = DEFAULT_FORECASTER
    device: str = "auto"
    precision: str = "auto"
    context_length: int | None = None
    allow_negative: bool = False

    def __post_init__(self) -> None:
        """Refuse whatever a shard, seeing only some ids, could decide unlike the whole table."""
        options = self.options
        if not (options.ids and options.time and options.targets):
            raise InputError("On Ray, columns are not inferred. Give --id, --time and --target.")
        if options.zero_gaps or options.duplicates in ("last", "renumber"):
            flag = "--zero-gaps" if options.zero_gaps else f"--duplicates {options.duplicates}"
            raise InputError(f"{flag} needs the whole table in order, so it does not work on Ray.")
        if options.freq and options.duplicates:
            raise InputError(
                "--freq with --duplicates takes its bins, and which of them are partial, from the "
                "times of all ids, so it does not work on Ray. Give one row an id and step."
            )

    @property
    def columns(self) -> list[Any]:
        options = self.options
        roles = options.ids, options.time, options.targets, options.covariates
        return list(dict.fromkeys(name for names in roles for name in names or ()))


def forecast_on_ray(
    job: BulkForecast,
    source: str | PathLike[str],
    out: str | PathLike[str] | None,
    address: str | None = None,
) -> int:
    """Forecast a Parquet file or folder into the new folder `out`, and return its rows.

    Every node must see both. With no `address`, the caller has run `ray.init`.
    """
    source, out = _check_paths(source, out)
    with atomic_folder(out) as draft, connected(address):
        import ray

        gpus = gpus_for(job.device)
        largest_node = max(node["Resources"].get("CPU", 0) for node in ray.nodes())
        cpus = max(1, min(_WORKER_CPUS, largest_node // 2))  # the shuffle needs some too
        resources = ray.cluster_resources()
        workers = max(1, int(resources.get("GPU", 0) if gpus else resources.get("CPU", 0) // cpus))
        rows, total = _read(job, source)
        sentinels = {}
        if job.options.missing is None:
            found = rows.map_batches(
                _extremes, fn_args=(job,), batch_format="pyarrow", batch_size=None
            )
            sentinels = _sentinels(found.iter_rows(), source)
        shards = max(workers, math.ceil(total / SHARD_ROWS))
        reports = (
            rows.map_batches(
                _add_shard,
                fn_args=(job.options.ids, shards),
                batch_format="pyarrow",
                batch_size=None,
            )
            .groupby(_SHARD, num_partitions=shards)
            .map_groups(
                _Worker,
                fn_constructor_args=(
                    replace(job, model=portable(job.model)),
                    source,
                    draft,
                    sentinels,
                ),
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
                num_cpus=cpus,
                num_gpus=gpus,
            )
        )
        return _collect(reports, total, source)


def _check_paths(source: str | PathLike[str], out: str | PathLike[str] | None) -> tuple[Path, Path]:
    if out is None:
        raise InputError("On Ray, the result is a folder of Parquet files. Add --out DIR.")
    given, folder = (Path(path).expanduser().resolve() for path in (source, out))
    if not given.exists():
        raise InputError(f"There is no {source}. Give a Parquet file or folder that all nodes see.")
    if folder.is_relative_to(given):
        raise InputError(f"--out {out} would become part of the input. Give a folder outside it.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--out {out} exists, and its files would mix with these. Give a new one.")
    return given, folder


def _read(job: BulkForecast, source: Path) -> tuple[Any, int]:
    """The columns that the job names, and how many rows they have."""
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    try:
        rows = ray.data.read_parquet(str(source))
        total, schema = rows.count(), rows.schema()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot read {source} as Parquet: {first_line(error)}") from error
    if not total:
        raise InputError(f"{source} has no rows.")
    types = dict(zip(schema.names, schema.types, strict=True))
    if absent := [name for name in job.columns if name not in types]:
        raise InputError(f"{source} has no column {absent[0]!r}. It has {listed(schema.names)}.")
    time, *parts = job.options.time or ()
    is_typed = pa.types.is_temporal(types[time]) or pa.types.is_integer(types[time])
    if not (is_typed or parts or job.options.time_format):
        raise InputError(
            f"{time!r} holds {types[time]}, and shards could read its dates in different ways. "
            "Give --time-format, such as %Y-%m-%d."
        )
    return rows.select_columns(job.columns), total


def _numbers(rows: pa.Table, name: str, options: ReadOptions) -> Floats:
    numbers = Table(pd.DataFrame({name: rows[name].to_pandas()}), "", options).numbers(name)
    return np.full(len(rows), np.nan) if numbers is None else numbers.values


def _extremes(rows: pa.Table, job: BulkForecast) -> pa.Table:
    names = [*(job.options.targets or ()), *(job.options.covariates or ())] if len(rows) else []
    found = [
        {"column": name, "value": value}
        for name in map(str, names)
        for value in extremes(_numbers(rows, name, job.options))
    ]
    return pa.Table.from_pylist(found, pa.schema({"column": pa.string(), "value": pa.float64()}))


def _sentinels(found: Iterable[dict[str, Any]], source: Path) -> dict[str, float]:
    """The number, such as -999, that means missing in each column. No shard could tell alone."""
    columns = defaultdict(list)
    for row in found:
        columns[row["column"]].append(row["value"])
    marks = {name: m for name, values in columns.items() for m in find_sentinels(np.array(values))}
    for name, mark in marks.items():
        warn(f"{source}: took '{mark:g}' in {name!r} to mean missing.")
    return marks


def _add_shard(rows: pa.Table, ids: Sequence[str], shards: int) -> pa.Table:
    keys = {name: _id_hashes(rows[name]) for name in ids}
    hashes = pd.util.hash_pandas_object(pd.DataFrame(keys), index=False)
    return rows.append_column(_SHARD, pa.array((hashes % shards).to_numpy("int64")))


def _id_hashes(column: pa.ChunkedArray) -> Any:
    """Equal for ids that the reader takes for one. As text, since a blank makes integers floats."""
    codes, distinct = pd.factorize(column.cast(pa.string()).fill_null("").to_pandas())
    return pd.util.hash_pandas_object(distinct.map(tidy)).to_numpy()[codes]


def _collect(reports: Any, total: int, source: Path) -> int:
    written, steps, warnings = 0, set(), []
    with progress_bar("Forecasting", total) as advance:
        for report in reports.iter_rows():
            if report["error"]:
                raise InputError(report["error"])
            steps.add(report["step"])
            if len(steps) > 1:
                raise InputError(
                    f"{source}: ids differ in step: {listed(sorted(steps))}. Give --freq."
                )
            written += report["written"]
            warnings += report["warnings"].splitlines()
            advance(report["read"])
    for message in warnings[:_MOST_WARNINGS]:
        warn(message)
    if len(warnings) > _MOST_WARNINGS:
        warn(f"The other shards had {len(warnings) - _MOST_WARNINGS:,} more such repairs.")
    return written


class _Worker:
    """Forecasts shards. A refusal is returned, since Ray would bury it in tracebacks."""

    def __init__(
        self, job: BulkForecast, source: Path, folder: Path, sentinels: dict[str, float]
    ) -> None:
        self.job, self.source, self.folder, self.sentinels = job, source, folder, sentinels
        self.forecaster: Any = None

    def __call__(self, rows: pa.Table) -> pa.Table:
        shard = rows[_SHARD][0].as_py()
        report: dict[str, Any] = {"read": len(rows), "written": 0, "step": "", "error": ""}
        for name, mark in self.sentinels.items():
            missing = _numbers(rows, name, self.job.options) == mark
            column = rows[name].take(pa.array(np.arange(len(rows)), mask=missing))
            rows = rows.set_column(rows.column_names.index(name), name, column)
        with TemporaryDirectory() as scratch, collecting_warnings() as warnings:
            file = Path(scratch, "shard.parquet")  # a file's cells are read unlike a frame's
            pq.write_table(rows.drop_columns(_SHARD).replace_schema_metadata(), file)
            try:
                report |= self._forecast(file, self.folder / f"part-{shard:05}.parquet")
            except InputError as error:
                report["error"] = str(error)
        report["warnings"] = "\n".join(warnings)
        for key in "error", "warnings":
            report[key] = report[key].replace(str(file), f"{self.source} (shard {shard})")
        return pa.Table.from_pylist([report])

    def _forecast(self, file: Path, part: Path) -> dict[str, Any]:
        job = self.job
        if not self.folder.is_dir():
            raise InputError("A worker cannot see --out. Give a folder that all nodes share.")
        options = replace(job.options, missing=job.options.missing or ())  # no guess of its own
        panel = read_panel(file, options, None, job.horizon)
        rows = panel.future_rows(job.horizon, value_columns(job.levels))
        if self.forecaster is None:
            self.forecaster = tsrt.Forecaster.from_pretrained(job.model, job.device, job.precision)
        forecast = self.forecaster.predict_tasks(
            panel.tasks(job.horizon),
            job.horizon,
            with_median(job.levels),
            context_length=job.context_length,
            allow_negative=job.allow_negative,
            progress=False,
        )
        add_forecast(rows, forecast, job.levels).to_parquet(part, index=False)
        return {"written": len(rows), "step": panel.calendar.name}
