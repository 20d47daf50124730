from functools import reduce

import pytest

from experiments import persona
from tests.experiments.commands import successful_command, summary_of


@pytest.mark.parametrize("name", persona.ORGANISMS)
def test_an_organism_gets_its_right_verdict(name, tmp_path):
    successful_command("persona", "--organism", name, "--out", tmp_path)
    summary, expected = summary_of(tmp_path), persona.ORGANISMS[name].expected
    assert {path: reduce(dict.get, path.split("."), summary) for path in expected} == expected
    assert {check["status"] for check in summary["checks"][:3]} == {"pass"}
    assert ("should not stand in" in summary["finding"]) == (summary["verdict"] == "incoherent")
    assert (tmp_path / "figures/scorecard.png").exists()
    assert "planted" in (tmp_path / "report.html").read_text()
