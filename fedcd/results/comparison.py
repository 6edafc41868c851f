"""The report's tables and charts of scores, over the methods and seeds of one run or several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from fedcd.results.charts import Series, chart, thinned
from fedcd.results.sections import (
    Bar,
    Cell,
    Row,
    Section,
    Table,
    cells_of,
    figure,
    leaves,
    mean_line,
    mean_of,
    percentage,
    titles,
)
from fedcd.results.tables import (
    COLUMNS,
    STAGE_COLUMNS,
    Column,
    Entry,
    by_row,
    cell,
    filled,
    row_title,
    values_of,
)
from fedcd.results.wording import shortened

COLOURS, MOST_COLUMNS = 8, 30
ALL, OLD, NEW = ACCURACIES = COLUMNS[:3]
CLUSTERS, CLASSES = Column("Found", ("clusters",), 1, 0), Column("True", ("classes",), 1, 0)
FORGETTING = [Column("Mf", ("mf",)), Column("Mf, signed", ("mf_signed",)), Column("Md", ("md",))]
OTHER_SCORES = [
    *(
        Column(f"{title} {part.title.lower()}", (key, *part.path))
        for title, key in (("Test", "test"), ("Task-aware", "task_aware"), ("Balanced", "balanced"))
        for part in ACCURACIES
    ),
    Column("NMI", ("nmi",), 1, 3),
    Column("ARI", ("ari",), 1, 3),
]
TAIL = [
    Column(f"{group.title()} {third}", ("tail", group, third))
    for group in ("old", "new")
    for third in ("many", "median", "few")
]
TRAFFIC = [
    Column("Seconds", ("seconds",), 1),
    Column("Upload MB", ("upload_bytes",), 1e-6, 2),
    Column("Largest client's MB", ("largest_client_upload_bytes",), 1e-6, 2),
    Column("Exchanges", ("exchanges",), 1, 0),
]
TERMS = {
    "Test": "accuracy on held-out samples",
    "Greedy": "old and new classes matched apart",
    "Validation": "accuracy on labels hidden from the method",
    "Held-out": "accuracy on labels hidden from the method",
    "cACC": "k-means on the method's embedding, given the true count",
    "Mf": "forgetting, where lower is better",
    "Md": "test accuracy on new classes at the end",
    "sACC": "samples whose category got the right name",
    "Epsilon": "the privacy budget spent",
}
SEMANTIC_TITLES = {"sacc": "sACC", "soft_sacc": "Soft sACC"}


class Comparison:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.rows = [Row(title, "plain", seeds) for title, seeds in by_row(entries).items()]
        leaders = sorted(self.rows, key=lambda row: -(mean_of(row.seeds, ALL) or 0))[:COLOURS]
        self.coloured = [row for row in self.rows if any(row is leader for leader in leaders)]
        for place, row in enumerate(self.coloured):
            row.colour = f"c{place}"
        self.stages = max((len(entry.get("stages", ())) for entry in entries), default=0)

    def sections(self) -> list[Section]:
        sections = [
            self.overview(),
            self.sweep(),
            self.rounds(),
            self.by_stage(),
            self.forgetting(),
            self.counts(),
            self.costs(),
            self.domains(),
            Section(
                "Long tail",
                "Old and new classes are each cut into thirds by their number of training samples.",
                self.table_of(TAIL),
            ),
            self.clients(),
            self.nested("semantic", "Names", "How well the names chosen for the categories fit.", percentage),
            self.nested("privacy", "Privacy", "The protections in force, and the budget spent.", figure),
            Section(
                "Other scores",
                "Test is on held-out samples. Task-aware matches old and new classes apart, which is more "
                "lenient. Balanced weighs every class alike.",
                self.table_of(OTHER_SCORES),
            ),
            self.every_stage(),
        ]
        for section in sections[1:]:
            section.folded |= len(self.rows) > COLOURS
        return [section for section in sections if section.table or section.charts]

    def table(self, header: list[str], cells: Callable[[list[Entry]], list[Cell]]) -> Table | None:
        lines = [(row, cells(row.seeds)) for row in self.rows]
        lines = [(row, line) for row, line in lines if any(each.text != "-" for each in line)]
        return Table(header, lines) if lines else None

    def table_of(self, candidates: Sequence[Column]) -> Table | None:
        columns = filled(self.entries, candidates)
        return self.table(titles(columns), lambda seeds: cells_of(seeds, columns))

    def overview(self) -> Section:
        columns = filled(self.entries, COLUMNS)
        best = {
            each: max(mean_of(row.seeds, each) or 0 for row in self.rows)
            for each in set(columns) & set(ACCURACIES)
        }

        def with_bar(seeds: list[Entry], column: Column) -> Cell:
            if column not in best or (mean := mean_of(seeds, column)) is None:
                return Cell(cell(seeds, column))
            dots = values_of(seeds, column) if len(seeds) > 1 else []
            return Cell(cell(seeds, column), Bar(mean, dots), len(self.rows) > 1 and mean == best[column])

        note = "There are no true classes to score against."
        if best:
            note = (
                "Percent of unlabelled samples sorted right, under the best one-to-one match of categories "
                "to classes. Old classes had labels at the start, and new ones had none."
            )
            note += " With stages, it is the mean over those after the first." * bool(self.stages)
        if any(len(row.seeds) > 1 for row in self.rows):
            note += " Figures are the mean ± standard deviation over seeds, and each dot is a seed."
        if len(self.rows) > COLOURS:
            note += f" The {COLOURS} rows with the highest All have a colour, and lines in the charts."
        table = self.table(
            [*titles(columns), "Seeds"],
            lambda seeds: [*(with_bar(seeds, column) for column in columns), Cell(str(len(seeds)))],
        )
        return Section(
            "Results", note, table, terms={term: TERMS[term] for term in titles(columns) if term in TERMS}
        )

    def sweep(self) -> Section:
        """For each swept key, a line per method."""
        swept = [entry for entry in self.entries if entry.get("sweep")]
        methods = by_row([entry | {"sweep": {}} for entry in swept])
        legend = [Row(title, f"c{place}", []) for place, title in enumerate(list(methods)[:COLOURS])]
        charts = []
        for key in dict.fromkeys(key for entry in swept for key in entry["sweep"]):
            grouped: dict[str, dict[str, list[Entry]]] = {}
            for entry in swept:
                if key in entry["sweep"]:
                    by_method = grouped.setdefault(str(entry["sweep"][key]), {})
                    by_method.setdefault(row_title(entry | {"sweep": {}}), []).append(entry)
            lines = [
                mean_line(row, [each.get(row.title, []) for each in grouped.values()], ALL) for row in legend
            ]
            charts += chart("All", shortened(key, 50), lines, names=list(grouped))
        note = "The mean, and the range, over seeds and the other swept keys. Here a colour is a method."
        return Section("Sweep", note, charts=charts, legend=legend)

    def rounds(self) -> Section:
        charts = []
        for column in ACCURACIES:
            lines = [
                Series(row.title, row.colour, thinned([(step, 100 * value) for step, value in curve]))
                for row in self.coloured
                for entry in row.seeds
                if (curve := entry.get("curves", {}).get(f"accuracy/{column.path[0]}"))
            ]
            charts += chart(column.title, "Round", lines)
        note = "One line per seed; a method that is scored only at its end is a dot."
        note += " Rounds count on through the stages." * bool(self.stages)
        return Section("Accuracy by round", note, charts=charts, legend=self.coloured)

    def stage_lines(self, column: Column) -> list[Series]:
        return [mean_line(row, self.stages_of(row.seeds), column) for row in self.coloured]

    def stages_of(self, seeds: list[Entry]) -> list[list[Entry]]:
        """The seeds' scores at each stage."""
        return [
            [scores for entry in seeds for scores in entry.get("stages", [])[stage : stage + 1]]
            for stage in range(self.stages)
        ]

    def by_stage(self) -> Section:
        charts = [made for each in ACCURACIES for made in chart(each.title, "Stage", self.stage_lines(each))]
        note = "On each stage's unlabelled samples: the mean over seeds, and their range."
        return Section("Accuracy by stage", note, charts=charts, legend=self.coloured)

    def forgetting(self) -> Section:
        kept, columns = Column("", ("test", "old")), filled(self.entries, FORGETTING)
        table = self.table(
            [*(f"After stage {stage}" for stage in range(self.stages)), *titles(columns)],
            lambda seeds: (
                [Cell(cell(each, kept)) for each in self.stages_of(seeds)] + cells_of(seeds, columns)
            ),
        )
        note = (
            "Test accuracy on the first stage's classes. Mf is its largest change from stage 0, up or down; "
            "signed, it is the largest drop. Md is the test accuracy on new classes at the end."
        )
        return Section("Forgetting", note, table)

    def every_stage(self) -> Section:
        lines = [
            (row, [Cell(str(stage)), *cells_of(scores, STAGE_COLUMNS)])
            for row in self.rows
            for stage, scores in enumerate(self.stages_of(row.seeds))
            if scores
        ]
        table = Table(["Stage", *titles(STAGE_COLUMNS)], lines) if lines else None
        return Section("Every stage", "The figures behind the charts by stage.", table, folded=True)

    def counts(self) -> Section:
        longest = max([1, *values_of(self.entries, CLUSTERS), *values_of(self.entries, CLASSES)]) / 100

        def cells(seeds: list[Entry]) -> list[Cell]:
            found, true = mean_of(seeds, CLUSTERS), mean_of(seeds, CLASSES)
            if found is None or not true:
                return []
            dots = [value / longest for value in values_of(seeds, CLUSTERS)] if len(seeds) > 1 else []
            setting = seeds[0].get("categories", "estimate")
            return [
                Cell(cell(seeds, CLUSTERS), Bar(found / longest, dots, true / longest)),
                Cell(f"{true:.0f}"),
                Cell(f"{found / true - 1:+.0%}" if found != true else "0%"),
                Cell("estimated" if setting == "estimate" else "given" if setting == "given" else "set"),
            ]

        truths = {
            tuple(line.points): replace(line, title="True count", colour="truth", ranges=[])
            for line in self.stage_lines(CLASSES)
        }
        return Section(
            "Number of categories",
            "The upright mark is the true count" + (", as is the dashed line." if self.stages else "."),
            self.table(["Found", "True", "Error", "Count"], cells),
            chart("Categories", "Stage", [*truths.values(), *self.stage_lines(CLUSTERS)]),
        )

    def costs(self) -> Section:
        charts = []
        for cost in TRAFFIC[:2]:
            dots = [
                Series(row.title, row.colour, [(spent, score)])
                for row in sorted(self.rows, key=lambda row: row.colour != "plain")
                for entry in row.seeds
                if (spent := cost.value(entry) or 0) > 0 and (score := ALL.value(entry)) is not None
            ]
            charts += chart(f"All against {cost.title.lower().replace('mb', 'MB')}", cost.title, dots, True)
        note = (
            "One dot per seed, on a logarithmic scale that leaves out a cost of zero. Up and left is better."
        )
        return Section("Cost", note, self.table_of(TRAFFIC) if charts else None, charts, self.coloured)

    def domains(self) -> Section:
        names = list(dict.fromkeys(name for entry in self.entries for name in entry.get("domains") or ()))
        columns = [
            Column(f"{shortened(name, 30)}: {part.title.lower()}", ("domains", name, *part.path))
            for name in names[:MOST_COLUMNS]
            for part in (ACCURACIES if len(names) <= 4 else [ALL])
        ]
        note = "Each domain is scored under its own match."
        note += f" These are the first {MOST_COLUMNS} of {len(names):,}." * (len(names) > MOST_COLUMNS)
        return Section("Domains", note, self.table_of(columns))

    def clients(self) -> Section:
        weighted = Column("Weighted mean", ("client_mean",))

        def cells(seeds: list[Entry]) -> list[Cell]:
            if (mean := mean_of(seeds, weighted)) is None:
                return []
            by_client: dict[int, list[Entry]] = {}
            for entry in seeds:
                for scores in entry.get("clients", ()):
                    by_client.setdefault(scores["client"], []).append(scores)
            each = [score for own in by_client.values() if (score := mean_of(own, ALL)) is not None]
            spread = [Cell(f"{pick(each):.1f}" if each else "-") for pick in (min, median, max)]  # type: ignore[operator]
            return [Cell(cell(seeds, weighted), Bar(mean, each)), *spread[: 3 * listed]]

        listed = any(entry.get("clients") for entry in self.entries)
        note = "Each client is scored under its own match, which is more lenient than the pooled one."
        note += " A dot is a client; a run lists up to 100." * listed
        return Section(
            "Clients", note, self.table([weighted.title, *["Worst", "Median", "Best"] * listed], cells)
        )

    def nested(self, key: str, title: str, note: str, show: Callable[[list[Entry], Column], str]) -> Section:
        """A table of whatever the entries hold under `key`."""
        paths = dict.fromkeys(path for entry in self.entries for path in leaves(entry.get(key), (key,)))
        columns = [
            Column(" ".join(SEMANTIC_TITLES.get(word, word.replace("_", " ")) for word in path[1:]), path)
            for path in list(paths)[:MOST_COLUMNS]
        ]
        table = self.table(titles(columns), lambda seeds: [Cell(show(seeds, column)) for column in columns])
        return Section(title, note, table)
