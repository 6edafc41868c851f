"""What a section of the report is made of, and how entries become its cells and lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from fedcd.results.charts import Chart, Series
from fedcd.results.tables import (
    Column,
    Entry,
    cell,
    values_of,
)


@dataclass
class Bar:
    """Every length is a percentage of the track."""

    length: float
    dots: Sequence[float] = ()
    mark: float | None = None


@dataclass
class Cell:
    text: str
    bar: Bar | None = None
    best: bool = False


@dataclass
class Row:
    title: str
    colour: str
    seeds: list[Entry]


@dataclass
class Table:
    header: list[str]
    lines: list[tuple[Row, list[Cell]]]


@dataclass
class Section:
    title: str
    note: str
    table: Table | None = None
    charts: list[Chart] = field(default_factory=list)
    legend: list[Row] = field(default_factory=list)
    folded: bool = False
    terms: dict[str, str] = field(default_factory=dict)


def leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, (*path, key))
    elif value is not None and not isinstance(value, list):
        yield path


def figure(seeds: list[Entry], column: Column) -> str:
    if (mean := mean_of(seeds, replace(column, scale=1))) is not None:
        return f"{mean:,.0f}" if abs(mean) >= 1000 else f"{mean:.3g}"
    found = column.find(seeds[0])
    return "-" if found is None else ("no", "yes")[found] if isinstance(found, bool) else str(found)


def percentage(seeds: list[Entry], column: Column) -> str:
    return cell(seeds, column) if isinstance(column.find(seeds[0]), float) else figure(seeds, column)


def titles(columns: Sequence[Column]) -> list[str]:
    return [column.title for column in columns]


def cells_of(seeds: list[Entry], columns: Sequence[Column]) -> list[Cell]:
    return [Cell(cell(seeds, column)) for column in columns]


def mean_of(entries: Sequence[Entry], column: Column) -> float | None:
    return fmean(values) if (values := values_of(entries, column)) else None


def mean_line(row: Row, steps: Sequence[Sequence[Entry]], column: Column) -> Series:
    found = {x: values for x, entries in enumerate(steps) if (values := values_of(entries, column))}
    return Series(
        row.title,
        row.colour,
        [(x, fmean(values)) for x, values in found.items()],
        [(x, min(values), max(values)) for x, values in found.items() if len(values) > 1],
    )
