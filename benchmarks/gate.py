"""What `verify`, `diff` and `check` cost on a large trace: whole commands, in CPU seconds.

python -m benchmarks.gate TRACE.csv [--runs N]
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import memplan


def seconds(folder: Path, status: int, *arguments: str) -> float:
    before = os.times()
    command = [sys.executable, "-m", "memplan", *arguments]
    result = subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False)
    if result.returncode != status:
        raise subprocess.CalledProcessError(result.returncode, command)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def commit_copies(folder: Path, trace: Path) -> None:
    """Commits two copies of the trace, and then adds an empty line to one of them."""
    for name in ("same.csv", "changed.csv"):
        shutil.copy(trace, folder / name)
    author = "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"
    for command in ["init", "-q"], ["add", "same.csv", "changed.csv"], ["commit", "-qm", "Traces"]:
        subprocess.run(["git", *author, *command], cwd=folder, check=True)
    (folder / "changed.csv").write_bytes(trace.read_bytes() + b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the least of this many is shown")
    options = parser.parse_args()
    trace = str(options.trace.resolve())
    tensors = memplan.load(trace).tensors
    plan = [trace, "--planner", "basic"]
    against = ["--planner", "basic", "--against", "HEAD"]
    works = {
        "analyze --planner basic, for scale": (0, "analyze", *plan),
        "verify, CSV layout": (0, "verify", trace, "--layout", "plan.csv"),
        "verify, JSON layout": (0, "verify", trace, "--layout", "plan.json"),
        "verify, every offset 0": (1, "verify", trace, "--layout", "zero.csv"),
        "diff of two saved reports": (0, "diff", "plan.json", "plan.json"),
        "check --planner basic, with a baseline": (0, "check", *plan, "--baseline", "base.json"),
        "check --against, file unchanged": (0, "check", "same.csv", *against),
        "check --against, file changed": (0, "check", "changed.csv", *against),
    }
    print(f"{len(tensors):,} buffers")
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "zero.csv").write_text("id,offset\n" + "".join(f"{t.name},0\n" for t in tensors))
        for output in ("plan.csv", "plan.json"):
            seconds(folder, 0, "analyze", trace, "--planner", "skyline", "-o", output)
        seconds(folder, 0, "check", *plan, "--baseline", "base.json", "--update")
        commit_copies(folder, Path(trace))
        for work, (status, *arguments) in works.items():
            least = min(seconds(folder, status, *arguments) for _ in range(options.runs))
            print(f"{work:40} {least:5.2f} s", flush=True)


if __name__ == "__main__":
    main()
