import pytest

from tests.harness.server import ROOT


def tool(name, program):
    """A program from an environment of its own, which `scripts/tools` installs."""
    if not (path := ROOT / ".tools" / name / "bin" / program).exists():
        pytest.skip(f"needs {name}; run `scripts/tools {name}`")
    return path


def spark_home():
    return next(tool("spark", "python").parents[1].glob("lib/*/site-packages/pyspark"))
