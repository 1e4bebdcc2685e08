"""Fuzz each parser in turn. An input that breaks one is saved under build/fuzz/."""

import argparse
import subprocess
import sys
from pathlib import Path

NAMES = ("pages", "cells", "wal", "journal", "protobuf", "uris", "states", "transcripts")
WORK = Path("build", "fuzz")


def fuzz(name, seconds):
    """libFuzzer ends the process, so each target has one of its own."""
    import atheris

    with atheris.instrument_imports(include=["cursorkit"]):
        from tools.fuzz.targets import TARGETS
    target, corpus = TARGETS[name], WORK / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", f"-max_len={target.longest}", "-timeout=10"]
    output = [f"-artifact_prefix={WORK / name}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *limits, "-rss_limit_mb=1024", *output], target.run)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(NAMES))
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(NAMES):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if options.here:
        fuzz(options.targets[0], options.seconds)
    failed = []
    for name in options.targets or NAMES:
        print(f"Fuzzing {name} for {options.seconds} s", flush=True)
        arguments = [name, "--here", "--seconds", str(options.seconds)]
        if subprocess.run([sys.executable, "-m", "tools.fuzz", *arguments]).returncode:
            failed.append(name)
    sys.exit(f"Findings in: {', '.join(failed)}. See {WORK}." if failed else 0)


if __name__ == "__main__":
    main()
