"""Run the benchmarks: `python examples/benchmarks/run.py [GROUP ...]`, with nothing else running.

A group is a file `bench_GROUP.py` whose `comparisons(random)` yields a `Comparison` for each piece of work,
or a line of text for a figure that has no peer. The output is a Markdown table.
"""

import argparse
import dataclasses
import importlib
import json
import os
import platform
import secrets
from pathlib import Path

import numpy as np
from harness import Comparison

GROUPS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
HEADER = (
    "| Work | Peer | Peer's time | Ours | Ratio | Target | Peer's error | Our error |\n" + "|---" * 8 + "|"
)


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= size * (3 if size > 1 else 1):
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def row(result: Comparison) -> str:
    ratio = f"{result.ratio:,.0f}×" if result.ratio >= 10 else f"{result.ratio:.2f}×"
    target = (
        "" if result.target is None else f"{result.target:,g}×" + " (missed)" * (result.ratio < result.target)
    )
    errors = ["" if error is None else f"{error:.0e}" for error in (result.peer_error, result.our_error)]
    times = duration(result.peer_seconds), duration(result.our_seconds)
    return "| " + " | ".join([result.work, result.peer, *times, ratio, target, *errors]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="fresh by default")
    parser.add_argument("--json", type=Path, help="also save the comparisons here, for picture.py")
    arguments = parser.parse_args()
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"Seed {arguments.seed}, {machine}")
    results = []
    for group in arguments.groups or GROUPS:
        print(f"\n### {group}")
        in_table = False
        for result in importlib.import_module(f"bench_{group}").comparisons(
            np.random.default_rng(arguments.seed)
        ):
            if isinstance(result, Comparison) and not in_table:
                print(f"\n{HEADER}")
            in_table = isinstance(result, Comparison)
            print(row(result) if isinstance(result, Comparison) else f"\n{result}", flush=True)
            results += [dataclasses.asdict(result)] if isinstance(result, Comparison) else []
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
