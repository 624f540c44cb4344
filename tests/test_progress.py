"""Long jobs show their stage on a terminal, and nowhere else."""

import io
import re
import sys

import pytest
from support import QUICK

from recbole_sgde import Recommender, progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "wait", "options"),
    [
        (Terminal, 0, {}),
        (Terminal, 999, {}),
        (io.StringIO, 0, {}),
        (Terminal, 0, {"progress": False}),
    ],
)
def test_a_fit_shows_its_stages_only_when_long_and_on_a_terminal(
    rows, monkeypatch, stream, wait, options
):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", wait)
    Recommender.fit(rows, **QUICK["AutoSGDE"], **options)
    shown = re.findall(
        r"Reading|Fold 1: examples|Learning to rank|Measuring", sys.stderr.getvalue()
    )
    expected = ["Reading", "Fold 1: examples", "Learning to rank", "Measuring"]
    assert list(dict.fromkeys(shown)) == expected * (
        stream is Terminal and not wait and not options
    )


def test_a_ranking_counts_every_user_once(rows, monkeypatch):
    rec = Recommender.fit(rows, eval_step=0, **QUICK["AutoSGDE"])
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    ends, clear = [], progress.Progress.clear
    monkeypatch.setattr(
        progress.Progress, "clear", lambda job: (job.bar and ends.append(job.bar.n), clear(job))
    )
    rec.recommend()
    assert ends == [200] and re.search(r"Ranking: .* 0/200", sys.stderr.getvalue())
