"""Runs tracelyzer or its checks from this checkout, setting up .venv on first use.

python3 dev.py analyze TRACES    run the tracelyzer command
python3 dev.py test [ARGS]       run the tests: all of them in parallel, or those that ARGS select
python3 dev.py lint              run ruff, mypy and import-linter
python3 dev.py lint-scripts      lint and type-check the report's JavaScript, which needs npm
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST_PYTHON = (3, 11)


def run(*arguments: str, inside: bool = True) -> None:
    """Run a module. The flag -P keeps Python from importing files of the current folder."""
    status = subprocess.call([str(PYTHON), "-P", "-m", *arguments], cwd=ROOT if inside else None)
    if status:
        sys.exit(status)


def install(with_tools: bool) -> None:
    """Install the checkout, unless that was done since pyproject.toml or the C last changed."""
    files = [ROOT / "pyproject.toml", *sorted(ROOT.glob("tracelyzer/**/*.c"))]
    version = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    core, tools = VENV / f"core-{version}", VENV / f"tools-{version}"
    if tools.exists() or (core.exists() and not with_tools):
        return
    print(f"Installing into {VENV} ...", file=sys.stderr, flush=True)
    if not any(PYTHON.parent.glob("pip*")):
        venv.create(VENV, with_pip=True)
    target = ".[dev]" if with_tools else "."
    run("pip", "install", "--quiet", "--disable-pip-version-check", "--editable", target)
    (tools if with_tools else core).touch()


def lint_scripts() -> None:
    """Lint and type-check the report's JavaScript, with the tools that package.json names."""
    npm = shutil.which("npm") or sys.exit("Linting the report's scripts needs Node.js and npm.")
    installed = subprocess.call([npm, "install", "--no-package-lock", "--silent"], cwd=ROOT)
    sys.exit(installed or subprocess.call([npm, "run", "--silent", "lint"], cwd=ROOT))


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("tracelyzer needs Python 3.11 or later")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command, *arguments = sys.argv[1:]
    install(with_tools=command in ("test", "lint"))
    if command == "test" and all(one.startswith("--") for one in arguments):
        in_parallel = "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"
        run("pytest", *in_parallel, "-m", "not runs_alone", *arguments)
        run("pytest", "-m", "runs_alone", *arguments)
    elif command == "test":
        run("pytest", *arguments)
    elif command == "lint":
        run("ruff", "check", ".")
        run("ruff", "format", "--check", ".")
        run("mypy", "--strict")
        sys.exit(subprocess.call([PYTHON.with_name("lint-imports"), "--no-cache"], cwd=ROOT))
    elif command == "lint-scripts":
        lint_scripts()
    else:
        run("tracelyzer", command, *arguments, inside=False)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(1)
