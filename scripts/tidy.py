"""Runs clang-tidy on each unit of a finished Ninja build, except those that have passed with the same contents."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"
CLANG_FLAGS = [
    "-Wno-unknown-warning-option",  # The build's flags are for GCC.
    "-Wno-c2y-extensions",  # Tests and registrations are named with __COUNTER__.
    "-Wno-deprecated-declarations",  # Clang finds one inside libstdc++ 12's stable_sort. GCC still reports ours.
]
GCC_FLAGS = ["-fno-ipa-ra"]  # Clang refuses these.
ROOT = Path(__file__).resolve().parent.parent


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def files_read(build: Path) -> dict[Path, list[Path]]:
    """For each source, itself and every header that it includes, as the compiler told Ninja."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    resolve = cache(lambda name: (build / name).resolve())
    blocks = ([resolve(line.strip()) for line in block.splitlines()[1:]] for block in listing.split("\n\n"))
    return {files[0]: files for files in blocks if files}


def settings_for(files: list[Path], build: Path) -> list[Path]:
    """The .clang-tidy files of a unit's sources, nearest first. It has none if all of its sources are generated."""
    sources = [file for file in files if file.suffix in (".c", ".cc") and not file.is_relative_to(build)]
    folders = sources[0].parents if sources else []
    return [folder / ".clang-tidy" for folder in folders if (folder / ".clang-tidy").exists()]


def fingerprint(command: str, files: list[Path], version: str) -> str:
    """Changes with anything that could change the findings, but not with where the checkout is."""
    # A unity source holds only the paths of the others.
    contents = [digest(file) for file in files if file.suffix != ".cxx"]
    return hashlib.sha256("\n".join([version, command.replace(str(ROOT), ""), *contents]).encode()).hexdigest()


def check(unit: Path, settings: Path, build: Path, stamp: Path) -> bool:
    flags = [f"--extra-arg={flag}" for flag in CLANG_FLAGS] + [f"--removed-arg={flag}" for flag in GCC_FLAGS]
    command = [CLANG_TIDY, "--quiet", f"-p={build}", f"--config-file={settings}", *flags, str(unit)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cache", type=Path)
    arguments = parser.parse_args()
    build: Path = arguments.build.resolve()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    version = subprocess.check_output([CLANG_TIDY, "--version"], text=True)
    reads = files_read(build)
    units: list[tuple[Path, Path, Path, Path]] = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"]).resolve()
        if settings := settings_for(reads[unit], build):
            stamp = arguments.cache / fingerprint(entry["command"], settings + reads[unit], version)
            units.append((unit, settings[0], build, stamp))

    pending = [job for job in units if not job[-1].exists()]
    print(f"clang-tidy: checking {len(pending)} of {len(units)} units; the rest are unchanged", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda job: check(*job), pending))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
