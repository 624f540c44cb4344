"""The constraints files agree with setup.cfg."""

import configparser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from support import ROOT


def requirements():
    """Every dependency by name, but RecBole, which setup.cfg pins itself."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    listed = [Requirement(line) for lines in lists for line in lines.strip().splitlines()]
    return {canonicalize_name(r.name): r for r in listed if r.name != "recbole"}


def pins(file):
    lines = (line.split("==") for line in (ROOT / file).read_text().splitlines() if "==" in line)
    return {canonicalize_name(name): Version(version) for name, version in lines}


def test_the_lowest_constraints_are_the_lower_bounds():
    bounds = {
        name: next((Version(s.version) for s in requirement.specifier if s.operator == ">="), None)
        for name, requirement in requirements().items()
    }
    assert pins("constraints-lowest.txt") == bounds


def test_the_usual_constraints_pin_every_dependency_within_its_bounds():
    pinned = pins("constraints.txt")
    for name, requirement in requirements().items():
        assert requirement.marker or pinned[name] in requirement.specifier
