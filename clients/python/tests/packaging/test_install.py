"""The package installs outside the checkout, into an empty environment, and runs its README's example."""

import os
import shutil
import subprocess
import sys

import pytest
import remote
from conftest import CHECKOUT, examples

PACKAGE = CHECKOUT / "clients/python"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_install(daemon, tmp_path, origin):
    repository = tmp_path / "repository"
    shutil.copytree(PACKAGE, repository / "clients/python", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    pip = [python, "-m", "pip", "--quiet"]
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", repository / "clients/python"], cwd=tmp_path, check=True)
        wanted, = tmp_path.glob("skilld-*.whl")
    else:
        remote.commit(repository)
        wanted = f"git+{repository.as_uri()}#subdirectory=clients/python"
    subprocess.run([*pip, "install", "--constraint", PACKAGE / "tests/constraints.txt", wanted], check=True)
    shutil.rmtree(repository)

    daemon.ctl("install", CHECKOUT / "examples/skills/csv-chart")
    example = [python, "-I", "-c", examples("clients/python/README.md")[0]]
    printed = subprocess.check_output(example, cwd=tmp_path, env={**os.environ, "SKILLD_ADDR": daemon.address})
    assert b"cat: 4" in printed and (tmp_path / "legs.png").read_bytes().startswith(b"\x89PNG")
