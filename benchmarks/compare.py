"""The CPU time of a whole `memplan compare` without search, start-up and reading included.

python -m benchmarks.compare
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import LIFETIMES, least_costs, orders_form

COMPARE = [sys.executable, "-m", "memplan", "compare", "--effort", "0"]


def main() -> None:
    print("| Lifetimes | 1,000 tensors | 10,000 tensors |\n|---|--:|--:|")
    with TemporaryDirectory() as folder:
        for lifetimes in LIFETIMES:
            commands = []
            for count in (1000, 10_000):
                path = Path(folder, f"{count}.yaml")
                path.write_text("".join(orders_form(count, lifetimes)))
                commands.append([*COMPARE, str(path)])
            cells = " | ".join(f"{cost.seconds:.2f} s" for cost in least_costs(3, *commands))
            print(f"| {lifetimes} | {cells} |")


if __name__ == "__main__":
    main()
