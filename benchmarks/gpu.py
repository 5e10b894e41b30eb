"""Times one epoch of a pack, of a plain torch loop and of JAX on one device: `python -m benchmarks.gpu [ROW…]`.

It needs only torch, numpy, safetensors and JAX, and runs on Python 3.12. Each contender has its own process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path

from .gpu_workloads import CONTENDERS, WORKLOADS, Timing

_TIMEOUT_FRACTIONS = {"sweeper": 0.3, "torch": 0.15, "jax": 0.55}
"""Each contender's fraction of `--timeout`. Most of JAX's goes to compilation."""


def record_timings(contender: str, arguments: argparse.Namespace) -> None:
    """Append one JSON line per row to the file `arguments.output`, so that a timeout loses only later rows."""
    for name in arguments.rows:
        try:
            timing = CONTENDERS[contender](
                WORKLOADS[name].scale_size(arguments.scale), arguments.device, arguments.epochs
            )
        except Exception:
            traceback.print_exc()
            continue
        print(f"{contender}, {name}: {timing}", file=sys.stderr, flush=True)
        with open(arguments.output, "a") as output:
            print(json.dumps([name, timing]), file=output)


def measure_contender(contender: str, arguments: argparse.Namespace) -> dict[str, Timing]:
    """Run `contender` in a new process, and return the timings of the rows that it completed before its timeout."""
    total_fraction = sum(_TIMEOUT_FRACTIONS[name] for name in arguments.contenders)
    timeout = arguments.timeout * _TIMEOUT_FRACTIONS[contender] / total_fraction
    with tempfile.NamedTemporaryFile("r") as output:
        command = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--contenders", contender]
        environment = os.environ | {"JAX_PLATFORMS": arguments.device}
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*command, "--output", output.name], cwd=Path(__file__).parents[1], env=environment, timeout=timeout
            )
        return {name: Timing(*fields) for name, fields in map(json.loads, output)}


def print_table(timings: dict[str, dict[str, Timing]], arguments: argparse.Namespace) -> None:
    """Print one Markdown table row per workload and contender."""
    print("| Row | Networks | Contender | Epoch | Ratio to sweeper | Set-up | Accuracy |")
    print("| --- " * 7 + "|")
    for name in arguments.rows:
        cells = [name, WORKLOADS[name].scale_size(arguments.scale).network_count]
        own_timing = timings.get("sweeper", {}).get(name)
        for contender in arguments.contenders:
            results = ["failed or timed out", "", "", ""]
            if timing := timings[contender].get(name):
                ratio = f"{timing.epoch_seconds / own_timing.epoch_seconds:.2f}x" if own_timing else ""
                results = [
                    f"{timing.epoch_seconds * 1000:,.1f} ms",
                    ratio,
                    f"{timing.setup_seconds:.2f} s",
                    f"{timing.accuracy:.3f}",
                ]
            print("| " + " | ".join(map(str, [*cells, contender, *results])) + " |")
            cells = ["", ""]


def main() -> None:
    """Measure the selected rows, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--epochs", type=int, default=5, help="at least 2; the first is counted as set-up")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the counts of candidates and rows")
    parser.add_argument("--timeout", type=float, default=230.0, help="seconds, for all contenders together")
    parser.add_argument("--output", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown_names := set(arguments.rows) - set(WORKLOADS):
        parser.error(f"no row named {', '.join(unknown_names)}; there are {', '.join(WORKLOADS)}")
    if arguments.epochs < 2:
        parser.error(f"--epochs must be at least 2, not {arguments.epochs}")
    arguments.rows = arguments.rows or list(WORKLOADS)
    if arguments.output:
        record_timings(arguments.contenders[0], arguments)
    else:
        print_table({name: measure_contender(name, arguments) for name in arguments.contenders}, arguments)


if __name__ == "__main__":
    main()
