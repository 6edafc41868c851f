"""The table of results as CSV, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedcd.data.spreadsheet import write_csv
from fedcd.folders import replacing
from fedcd.results.files import write_text
from fedcd.results.tables import COLUMNS, Entry, by_row, cell, filled, summarise
from fedcd.results.wording import one_line

SIGNATURES = {
    ".csv": "row,method,sweep,data,subset,categories,seeds",
    ".md": "<!-- Written by fedcd report. -->",
    ".tex": "% Written by fedcd report. Needs the booktabs package.",
}
"""How each file begins, by which a later export knows that it may replace it."""

LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$ ",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
GREEK = "alpha beta gamma delta varepsilon eta theta kappa lambda mu rho sigma tau"
LATEX |= {letter: f"$\\{name}$" for letter, name in zip("αβγδεηθκλμρστ", GREEK.split(), strict=True)}


def write_exports(entries: Sequence[Entry], notes: Sequence[str], page: Path) -> None:
    columns = filled(entries, COLUMNS)
    header = ["Method", *(column.title for column in columns)]
    rows = [[title, *(cell(seeds, column) for column in columns)] for title, seeds in by_row(entries).items()]
    with replacing(page.with_suffix(".csv")) as temporary:
        write_csv(temporary, csv_columns(entries))
    write_text(page.with_suffix(".md"), markdown(header, rows, notes))
    write_text(page.with_suffix(".tex"), latex(header, rows, notes))


def csv_columns(entries: Sequence[Entry]) -> dict[str, list[Any]]:
    """Means and standard deviations get columns of their own, so that they stay numbers."""
    rows = by_row(entries)
    firsts = [seeds[0] for seeds in rows.values()]
    columns: dict[str, list[Any]] = {
        "row": list(rows),
        "method": [entry["method"] for entry in firsts],
        "sweep": [
            ", ".join(f"{key}={value}" for key, value in each.get("sweep", {}).items()) for each in firsts
        ],
        **{key: [entry.get(key) for entry in firsts] for key in ("data", "subset", "categories")},
        "seeds": [len(seeds) for seeds in rows.values()],
    }
    for column in filled(entries, COLUMNS):
        found = [summarise(seeds, column) for seeds in rows.values()]
        columns[column.title] = [round(each.mean, 4) if each else None for each in found]
        columns[f"{column.title} sd"] = [
            None if not each or each.spread is None else round(each.spread, 4) for each in found
        ]
    return columns


def markdown(header: list[str], rows: list[list[str]], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.|^[#+-](?=.)", r"\\\g<0>", one_line(text))

    lines = [list(map(escape, header)), [":--", *["--:"] * (len(header) - 1)]]
    lines += [list(map(escape, row)) for row in rows]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([SIGNATURES[".md"], table, *map(escape, notes)]) + "\n"


def latex(header: list[str], rows: list[list[str]], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return one_line(text).translate(str.maketrans(LATEX))

    head, *body = (" & ".join(map(escape, line)) + r" \\" for line in (header, *rows))
    lines = [SIGNATURES[".tex"], rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"]
    lines += [r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines + [rf"\par{{\footnotesize {escape(note)}}}" for note in notes]) + "\n"
