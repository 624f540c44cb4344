"""The examples in the README and the docs run as written."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, community_rows, write_inter

from recbole_sgde.cli import main

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = {"recbole-sgde ": [], "python run_recbole_sgde.py ": ["run"]}


def examples(page):
    """Python blocks, and the lines of shell blocks that call our commands."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    for language, code in blocks:
        if language == "python":
            yield code
        for line in code.splitlines() if language == "sh" else ():
            for start, first in COMMANDS.items():
                if line.startswith(start):
                    yield first + shlex.split(line.removeprefix(start), comments=True)


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page):
    rows = community_rows().replace(r"^[ui]", "", regex=True)
    rows.to_csv("ratings.csv", index=False)
    events = rows.drop(columns="rating").assign(
        event=rows["rating"].map({5: "purchase"}).fillna("view")
    )
    events.to_csv("events.csv", index=False)
    movies = {"movieId": range(120), "title": "A film", "year": range(1900, 2020)}
    pd.DataFrame(movies | {"genres": ["Comedy", "Drama|Crime"] * 60}).to_csv(
        "movies.csv", index=False
    )
    for name in ("ml-100k", "ml-1m"):  # small stand-ins, so that nothing is downloaded
        write_inter(rows, name)
    for example in examples(page):
        if isinstance(example, str):
            Path("example.py").write_text(example)
            runpy.run_path("example.py", run_name="__main__")
        else:
            assert main(example) == 0, example


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not Path(page.parent, target).exists()] == []
