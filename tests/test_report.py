import csv
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs

import fedcd
from fedcd.errors import InputError
from fedcd.results.files import write_json
from fedcd.results.report import export_report
from fedcd.results.terminal import show_discovery

HOSTILE = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror="document.title=\'ran\'">',
    "</title></svg></style>{{ 7 * 7 }}",
    "=1+1|[a](b) \\input{c} 50% & _x_ β",
    "猫" + "w" * 300,
    "plain",
]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.parts = set(), [], []
        self.feed(source.read_text(encoding="utf-8") if isinstance(source, Path) else source)
        self.text = " ".join(" ".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.parts.append(data)

    def require_inert(self):
        assert not self.tags & {"script", "link", "iframe", "object"}
        assert not [name for name, _ in self.attributes if name.startswith("on")]
        assert all(
            value.startswith(("#", "data:")) for name, value in self.attributes if name in ("href", "src")
        )


def stored(folder, *entries, **results):
    runs = [{"method": "tally", "seed": seed} | entry for seed, entry in enumerate(entries)]
    write_json(folder / "results.json", {"kind": "simulation", "runs": runs} | results)
    return folder


def text_of(*folders, out=None):
    return Page(export_report(folders, out)[0]).text


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder, (x, y) = tmp_path_factory.mktemp("simulated"), blobs()
    np.savez(folder / "data.npz", x=x, y=y, classes=HOSTILE)
    scenario = {
        "about": HOSTILE[0],
        "data": {"source": str(folder / "data.npz"), "known": 4},
        "clients": {"count": 2},
        "stages": {"count": 2, "kind": "mixed"},
        "methods": ["kmeans"],
        "categories": "given",
        "seeds": [0, 1],
        "runtime": {"backend": "local"},
    }
    run = fedcd.simulate(scenario, out=folder / "run")
    (folder / "data.npz").unlink()
    return run


def test_a_simulation_has_every_section_and_shows_its_labels_as_text(simulated):
    page = Page(simulated.folder / "report.html")
    page.require_inert()
    scores = [100 * entry["all"] for entry in simulated.runs if entry["method"] == "kmeans"]
    sections = (
        "by round",
        "by stage",
        "Forgetting",
        "Number of categories",
        "Cost",
        "Who holds",
        "Map",
        "Gallery",
    )
    figure = f"{np.mean(scores):.1f} ±{np.std(scores, ddof=1):.1f}"
    for words in (*sections, figure, "The true number of classes was given.", *HOSTILE[:4]):
        assert words in page.text
    targets = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name == "href"} <= targets


def test_the_command_rebuilds_the_same_page_without_the_data_or_torch(simulated, tmp_path):
    run = shutil.copytree(simulated.folder, tmp_path / "run")
    (run / "report.html").unlink()
    code = "import sys, fedcd.cli; fedcd.cli.app(standalone_mode=False); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "report", run], check=True, capture_output=True)
    assert (run / "report.html").read_bytes() == (simulated.folder / "report.html").read_bytes()
    assert {path.suffix for path in run.glob("report.*")} == {".html", ".csv", ".md", ".tex"}


def test_runs_are_compared_in_the_working_directory_and_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = stored(tmp_path / "a/run", {"all": 0.5}, {"all": 0.7}, data={"name": "one"})
    second = stored(tmp_path / "b/run", {"all": 0.9, "subset": True}, data={"name": "two"}, finished=False)
    for _ in range(2):
        page, table, markdown, latex = export_report([first, second, first], None)
    assert page == Path("report.html")
    assert [(row["row"], row["All"], row["All sd"], row["subset"]) for row in csv_rows(table)] == [
        ("a/run: tally", "60.0", "14.1421", ""),
        ("b/run: tally", "90.0", "", "True"),
    ]
    assert "| a/run: tally | 60.0 ±14.1 |" in markdown.read_text(encoding="utf-8")
    assert r"a/run: tally & 60.0 $\pm$ 14.1 \\" in latex.read_text()
    for path in (page, markdown, latex):
        for note in ("subset (b/run: tally)", "different data", "b/run is unfinished"):
            assert note in path.read_text(encoding="utf-8")


def test_hostile_names_stay_text_in_every_format(tmp_path):
    entries = [
        {
            "method": name,
            "all": 0.5,
            "sweep": {name: name},
            "domains": {name: {"all": 1}},
            "privacy": {name: name},
        }
        for name in [*HOSTILE, "two\nlines\x1b\u202e\udcff"]
    ]
    found = [{"name": "\udcff", "known": False, "suggested": HOSTILE[1]}]
    run = stored(tmp_path, *entries, data={"name": HOSTILE[2], "unreadable": HOSTILE}, categories=found)
    page, table, markdown, latex = export_report([run], None)
    Page(page).require_inert()
    assert all(name in Page(page).text for name in HOSTILE)
    assert not re.search("[\x1b\u202e]", Page(page).text)
    assert csv_rows(table)[3]["method"] == "'" + HOSTILE[3]
    for line in markdown.read_text(encoding="utf-8").splitlines()[2:]:
        bare = re.sub(r"\\.", "", line)
        assert bare.count("|") == 3 and not set(bare) & set("<>[]_")
    expected = r"=1+1\textbar{}{[}a{]}(b) \textbackslash{}input\{c\} 50\% \& \_x\_ $\beta$"
    assert expected in latex.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["paper.html", "paper.csv", "paper.md", "paper.tex"])
def test_other_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} exists"):
        export_report([stored(tmp_path / "run", {"all": 1})], tmp_path / "paper.html")
    assert [path.read_text() for path in tmp_path.glob("paper.*")] == ["mine"]


@pytest.mark.parametrize(
    ("out", "reason"), [("table.csv", "end in .html"), ("results.json/a.html", "cannot write")]
)
def test_an_unusable_out_is_refused(tmp_path, out, reason):
    with pytest.raises(InputError, match=reason):
        export_report([stored(tmp_path, {})], tmp_path / out)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("results.json", None),
        ("results.json", "{"),
        ("results.json", '{"format": 1}'),
        ("results.json", '{"format": 1, "runs": [{"method": "a", "all": "high"}]}'),
        ("results.json", '{"format": 1, "runs": [{"method": "a", "curves": {"accuracy/all": [[1, NaN]]}}]}'),
        ("gallery.json", '{"format": 1, "title": 3}'),
    ],
)
def test_a_missing_or_damaged_file_is_named(tmp_path, name, content):
    path = stored(tmp_path, {}) / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(InputError, match=name):
        export_report([tmp_path], None)
    assert not list(tmp_path.glob("report.*"))


def test_a_run_without_scores_or_gallery_lists_its_categories(tmp_path, capsys):
    found = [{"name": "new-1\x1b", "known": False, "samples": 3, "suggested": "heron"}]
    entry = {"all": None, "test": None, "clusters": 1, "held_out": 0, "held_out_accuracy": None}
    text = text_of(stored(tmp_path, entry, kind="deployment", categories=found, data={"unreadable": []}))
    assert "Suggested name: heron" in text and "no true classes" in text and "None" not in text
    show_discovery(json.loads((tmp_path / "results.json").read_text()))
    assert "new-1\ufffd (heron?)" in capsys.readouterr().out


def test_optional_scores_appear_where_present(tmp_path):
    entry = {
        "all": 0.5,
        "nmi": 0.25,
        "domains": {"sketch": {"all": 0.11, "old": None}},
        "tail": {"new": {"few": 0.22, "many": None}},
        "client_mean": 0.5,
        "clients": [{"client": 0, "all": 0.33}, {"client": 1, "all": 0.66}],
        "semantic": {"sacc": 0.44, "soft_sacc": 0.55},
        "privacy": {"epsilon": 2.5, "delta": 1e-6, "secure_aggregation": True, "warning": "few sites"},
    }
    text = text_of(stored(tmp_path / "full", entry))
    for words in (
        "sketch: all tally 11.0",
        "New few tally 22.0",
        "50.0 33.0 49.5 66.0",
        "sACC Soft sACC tally 44.0 55.0",
        "2.5 1e-06 yes",
        "Privacy: few sites",
        "NMI tally 0.250",
    ):
        assert words in text
    assert not re.search(
        "Domains|Long tail|Privacy|Forgetting", text_of(stored(tmp_path / "bare", {"all": 0.5}))
    )


def test_a_large_sweep_lists_every_row_but_draws_only_the_best(tmp_path):
    entries = [
        {"all": step / 100, "sweep": {"step": step}, "curves": {"accuracy/all": [[1, 0], [2, step / 100]]}}
        for step in range(60)
    ]
    source = export_report([stored(tmp_path, *entries)], None)[0].read_text(encoding="utf-8")
    assert source.count('<th scope="row">') == 60
    assert re.findall(r"<title>tally, step=(\d+)", source) == [str(step) for step in range(52, 60)]


MEASURE = """<iframe src="report.html" width="1200" height="800"></iframe>
<iframe src="report.html" width="400" height="800"></iframe>
<script>onload = () => { document.body.textContent = JSON.stringify(Array.from(frames, ({document}) => ({
  title: document.title,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  drawn: [...document.querySelectorAll("svg")].map(svg => svg.getBBox().width > 100 && svg.clientHeight > 10),
  mapped: getComputedStyle(document.querySelector(".map path")).stroke,
  names: [...document.querySelectorAll(".name bdi")].map(name => name.textContent),
}))) }</script>"""


def test_chromium_draws_the_page_wide_and_narrow_and_runs_no_label(simulated, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    shutil.copy(simulated.folder / "report.html", tmp_path)
    (tmp_path / "measure.html").write_text(MEASURE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    command = [chromium, *flags, "--dump-dom", (tmp_path / "measure.html").as_uri()]
    dom = subprocess.run(command, check=True, capture_output=True, encoding="utf-8", timeout=120).stdout
    wide, narrow = json.loads(Page(dom).text)
    for view in (wide, narrow):
        assert view["title"] == "data.npz · fedcd" and view["overflow"] == 0
        assert len(view["drawn"]) > 8 and all(view["drawn"]) and view["mapped"].startswith("rgb")
        assert set(HOSTILE[:4]) <= set(view["names"])
