"""Rewrites the pins beside this file, for both platforms. Needs micromamba and pip."""

import json
import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

HERE = Path(__file__).parent
PLATFORMS = {"linux-64": "x86_64", "linux-aarch64": "aarch64"}
HOST_ONLY = ("click", "jsonschema", "rich", "snakemake")
HOST_ONLY += ("defusedxml", "orjson", "pydantic", "xlsxwriter")  # For the mart's queries.
HOST_ONLY += ("ruamel.yaml", "sqlalchemy")  # For its added datasets.

POST_DEPLOY = """\
#!/usr/bin/env bash
# Written by pin.py. The list is inline because Snakemake runs a copy of this file, elsewhere.
set -euo pipefail
"$CONDA_PREFIX/bin/python" -m pip install --quiet --no-input --only-binary :all: \\
    --require-hashes --requirement /dev/stdin <<'REQUIREMENTS'
{}
REQUIREMENTS
"""


def ask(*command: str | Path) -> Any:
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def pin_conda(platform: str, scratch: str) -> None:
    solved = ask(
        *("micromamba", "create", "--dry-run", "--json", "--yes", "--prefix", f"{scratch}/env"),
        *("--platform", platform, "--file", HERE / "allkin.yaml"),
    )
    urls = [
        f"https://conda.anaconda.org/conda-forge/{package['subdir']}/{package['fn']}"
        f"#{package['md5']}"
        for package in solved["actions"]["LINK"]
    ]
    (HERE / f"allkin.{platform}.pin.txt").write_text("\n".join(["@EXPLICIT", *urls, ""]))


def requirements() -> list[str]:
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())
    wanted = project["build-system"]["requires"] + project["project"]["dependencies"]
    return [name for name in wanted if not name.startswith(HOST_ONLY)]


def wheels(machine: str, scratch: str) -> Iterator[tuple[str, str]]:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    report = ask(
        *(sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report", "-"),
        *("--ignore-installed", "--only-binary", ":all:", "--python-version", "3.14"),
        *("--target", scratch, *(f"--platform={tag}_{machine}" for tag in tags)),
        *requirements(),
    )
    for item in report["install"]:
        name = "{name}=={version}".format_map(item["metadata"]).lower()
        yield name, item["download_info"]["archive_info"]["hashes"]["sha256"]


if __name__ == "__main__":
    hashes = defaultdict(set)
    for platform, machine in PLATFORMS.items():
        with TemporaryDirectory() as scratch:
            pin_conda(platform, scratch)
            for name, sha256 in wheels(machine, scratch):
                hashes[name].add(f"--hash=sha256:{sha256}")
    lines = (" \\\n    ".join([name, *sorted(hashes[name])]) for name in sorted(hashes))
    (HERE / "allkin.post-deploy.sh").write_text(POST_DEPLOY.format("\n".join(lines)))
