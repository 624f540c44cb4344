"""The tutorial's commands run, and print what it shows, but for figures that vary by machine."""

import re
import runpy
import shlex
from contextlib import ExitStack
from pathlib import Path

from support import ROOT, serving

from recbole_sgde.cli import main


def outline(text):
    """The words of some output, without fractions, checksums or the lengths of rules."""
    return re.sub(r"\d\.\d+|\b[0-9a-f]{64}\b|--+", "#", text).split()


def test_the_tutorial_runs_as_shown(capsys):
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    Path("prepare.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    runpy.run_path("prepare.py")
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", page, re.M)
    assert len(steps) >= 6
    with ExitStack() as stack:
        for command, shown in steps:
            program, *arguments = shlex.split(command)
            if arguments[0] == "serve":
                client = stack.enter_context(serving(arguments[1]))
                continue
            if program == "curl":
                answer = client.get(arguments[-1].removeprefix("localhost:8000"))
                printed = answer.raise_for_status().text
            else:
                assert main(arguments) == 0
                printed = capsys.readouterr().out
            if "recommend" in command:  # which items lead varies too
                assert (
                    len(re.findall(r"\d\.\d+", printed)) == len(re.findall(r"\d\.\d+", shown)) > 0
                )
            else:
                assert outline(printed) == outline(shown), command
