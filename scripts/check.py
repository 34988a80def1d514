"""Set up `.venv`, then run ruff, mypy and the tests. Arguments go to pytest.

With `--oldest` first, run the tests in `.venv-oldest`, on the least versions that we declare.
"""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INSTALL = ["pip", "install", "--quiet", "--editable", ".[all,test]"]
TEST = ["pytest", "--quiet", "--numprocesses=auto"]

if sys.argv[1:2] == ["--oldest"]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["all"]
    # Old libraries use what their own dependencies have since deprecated.
    lenient = ["-W", "ignore::DeprecationWarning"]
    # scikit-learn 1.6 cannot import its estimator checks without this.
    os.environ["SCIPY_ARRAY_API"] = "1"
    home = ROOT / ".venv-oldest"
    steps = [
        [*INSTALL, *(least.replace(">=", "==") for least in declared)],
        [*TEST, *lenient, *sys.argv[2:]],
    ]
else:
    home = ROOT / ".venv"
    steps = [
        INSTALL,
        ["ruff", "check"],
        ["ruff", "format", "--check"],
        ["mypy"],
        TEST + sys.argv[1:],
    ]

python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
if not python.exists():
    venv.create(home, with_pip=True)
for step in steps:
    if status := subprocess.call([python, "-m", *step], cwd=ROOT):
        sys.exit(status)
