"""A comparison as JSON, CSV, Markdown, LaTeX and HTML. Names stay text in each."""

import json
import re
from pathlib import Path
from typing import Any

from ..data.files import write_text
from ..data.writing import escape_csv_formulas
from .charts import charts
from .comparison import Comparison

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
    **{character: "\\" + character for character in "&%$#_{}"},
}


def write_reports(comparison: Comparison, folder: Path) -> None:
    """Write a comparison into `folder`, in every format."""
    write_text(folder / "results.json", _json(comparison))
    write_text(
        folder / "results.csv",
        escape_csv_formulas(comparison.table).to_csv(index=False, lineterminator="\n"),
    )
    write_text(folder / "results.md", markdown(comparison))
    write_text(folder / "results.tex", _latex(comparison))
    write_text(folder / "report.html", _html(comparison))


def _json(comparison: Comparison) -> str:
    """Scores of single users stay in runs/, where they are needed to resume."""
    content = {
        key: getattr(comparison, key)
        for key in (
            *("dataset", "protocol", "seeds", "split_seed", "cold_user_share"),
            *("versions", "reference", "spectrum"),
        )
    }
    content["table"] = json.loads(comparison.table.to_json(orient="records"))
    content["by_activity"] = json.loads(comparison.by_activity.to_json())
    content["runs"] = [{k: v for k, v in run.items() if k != "per_user"} for run in comparison.runs]
    return json.dumps(content, indent=1)


def markdown(comparison: Comparison) -> str:
    """Return a comparison's table and method as Markdown."""

    def text(cell: str) -> str:
        spelt = " ".join(cell.split()).replace("&", "&amp;").replace("<", "&lt;")
        return re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", spelt)

    header, *rows = ("| " + " | ".join(map(text, line)) + " |" for line in comparison.cells)
    rule = "|" + "---|" * len(comparison.cells[0])
    return "\n".join([header, rule, *rows, "", text(comparison.method), ""])


def _latex(comparison: Comparison) -> str:
    def text(cell: str) -> str:
        return " ".join(cell.split()).translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(text, line)) + r" \\" for line in comparison.cells)
    columns = "l" + "r" * (len(comparison.cells[0]) - 2) + "l"
    table = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    caption = rf"\caption{{{text(comparison.method)}}}"
    return "\n".join([r"\begin{table}", r"\centering", caption, *table, r"\end{table}", ""])


def _html(comparison: Comparison) -> str:
    import jinja2
    from plotly.offline import get_plotlyjs

    settings: dict[str, dict[str, Any]] = {
        name: runs[0]["settings"] for name, runs in comparison.finished.items()
    }
    first = next(iter(settings.values()), {})
    common = {
        k: v for k, v in first.items() if all(k in s and s[k] == v for s in settings.values())
    }
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True).render(
        comparison=comparison,
        charts=charts(comparison),
        settings={
            name: {k: v for k, v in own.items() if k not in common}
            for name, own in settings.items()
        },
        common=common,
        plotly=get_plotlyjs(),
    )
