"""Print `name==lower bound` for each dependency, and for each one of the extras named.

A requirement without a lower bound is an error.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[1:]]

for requirements in [project["dependencies"], *extras]:
    for requirement in requirements:
        bound = re.fullmatch(r"([\w.-]+)>=([\w.]+)(,<[\w.]+)?", requirement)
        if not bound:
            sys.exit(f"pyproject.toml: {requirement!r} is not of the form name>=version")
        print(f"{bound[1]}=={bound[2]}")
