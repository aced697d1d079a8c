"""Keeps CONTRIBUTING.md and docs/architecture.md in step with the code."""

import re
import tomllib

import pytest

from tests.support.manual import ROOT, code_blocks, code_in, table

SOURCE = ROOT / "src/agentdeck"


@pytest.mark.parametrize("name", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_every_path_that_is_named_exists(name):
    prose = re.sub(r"(?ms)^```.*?^```", "", (ROOT / name).read_text())
    paths = [span for span in code_in(prose) if re.fullmatch(r"\w+/[\w./-]*", span)]
    assert paths
    assert [path for path in paths if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []


def test_the_packages_are_listed_in_the_order_that_is_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (each["layers"] for each in contracts if each.get("containers") == ["agentdeck"])
    listed = [code_in(packages) for packages, _ in table("architecture.md", "Package", "Job")]
    assert listed == [layer.split(" | ") for layer in layers]


def test_the_example_of_a_test_passes(world):
    (example,) = code_blocks((ROOT / "CONTRIBUTING.md").read_text(), "python")
    defined = {}
    exec(example, {}, defined)
    (test,) = defined.values()
    test(world)
