"""The examples of the README and the manual that need no model."""

import pytest
from conftest import CHECKOUT, examples


@pytest.fixture(autouse=True)
def readers_machine(daemon, monkeypatch, tmp_path):
    daemon.ctl("install", CHECKOUT / "examples/skills/csv-chart")
    monkeypatch.setenv("SKILLD_ADDR", daemon.address)
    monkeypatch.chdir(tmp_path)


def test_the_readmes_first(capsys, tmp_path):
    exec(examples("clients/python/README.md")[0], {})
    printed = capsys.readouterr().out
    for shown in ("<name>csv-chart</name>", "Exit code 0", "cat: 4\nhen: 2\n", 'Wrote "legs.png"'):
        assert shown in printed
    assert (tmp_path / "legs.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("number", [0, 1])
def test_the_manuals(capsys, number):
    exec(examples("docs/sdks.md")[number], {})
    assert "cat: 4\nhen: 2\n" in capsys.readouterr().out
