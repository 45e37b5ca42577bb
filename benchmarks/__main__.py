"""Run benchmarks, print their figures, and with --write put them in the docs."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import report

FOLDER = Path(__file__).parent
RESULTS = FOLDER / "results.json"


def available() -> list[str]:
    modules = (module.name for module in pkgutil.iter_modules([str(FOLDER)]))
    return [name for name in modules if "\ndef run(" in (FOLDER / f"{name}.py").read_text()]


def measure(name: str, output: Path) -> None:
    module = importlib.import_module(f"benchmarks.{name}")
    results = []
    with tempfile.TemporaryDirectory(prefix=f"zagged-{name}-") as work:
        for result in module.run(Path(work)):
            print(report.line(result), flush=True)
            results.append(dataclasses.asdict(result))
    output.write_text(json.dumps({"method": module.__doc__, "results": results}))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(available())}; all by default")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(available()):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    if options.into:
        return measure(options.names[0], options.into)
    for name in options.names or available():
        # A process each, so that one's memory and caches do not colour the next.
        with tempfile.NamedTemporaryFile() as output:
            command = [sys.executable, "-m", "benchmarks", name, "--into", output.name]
            subprocess.run(command, check=True, cwd=FOLDER.parent)
            measured = json.load(output)
        if options.write:
            known = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            known[name] = measured
            RESULTS.write_text(json.dumps(known, indent=1) + "\n")
            report.write(known, FOLDER.parent / "docs")


if __name__ == "__main__":
    main()
