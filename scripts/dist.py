"""Builds what a release page would hold, into build/dist. `./dev dist` puts the compilers on the PATH first."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
from pathlib import Path

WHEEL_TAGS = ["py3-none-manylinux_2_17_x86_64", "py3-none-manylinux2014_x86_64"]

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "build/dist"
VERSION = re.findall(r"KILN_VERSION ([0-9.]+)", (ROOT / "CMakeLists.txt").read_text())[0]


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def fetch_sources(folder: Path) -> None:
    """From the machine's Debian mirror. CMake downloads from upstream whatever that no longer has."""
    folder.mkdir(parents=True, exist_ok=True)
    mirror = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[0]
    for pin in json.loads((ROOT / "cmake/sources/pins.json").read_text()).values():
        file = folder / Path(pin["debian"]).name
        if file.exists() and hashlib.sha256(file.read_bytes()).hexdigest() == pin.get("debian_sha256", pin["sha256"]):
            continue
        try:
            urllib.request.urlretrieve(f"{mirror}pool/main/{pin['debian']}", file)
        except OSError as error:
            print(f"The mirror does not give {file.name}: {error}", file=sys.stderr)


def runtime_licences(platform: str) -> dict[str, Path]:
    """Of what the compiler links in. GCC's runtime asks for no notice."""
    if platform == "linux-x86_64":
        return {}
    if platform == "wasm":
        root = Path(output_of("em-config", "EMSCRIPTEN_ROOT"))
        return {
            "emscripten": root / "LICENSE",
            "libc++": root / "system/lib/libcxx/LICENSE.TXT",
            "musl": root / "system/lib/libc/musl/COPYRIGHT",
        }
    root = Path(shutil.which("zig") or "").resolve().parent
    mingw = {"mingw-w64": root / "lib/libc/mingw/COPYING"} if platform.startswith("windows") else {}
    return {"libc++": root / "lib/libcxx/LICENSE.TXT", "zig": root / "LICENSE", **mingw}


def build(platform: str, sources: Path, targets: list[str]) -> Path:
    folder = ROOT / "build" / platform
    for name, file in runtime_licences(platform).items():
        (folder / "licences" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / "licences" / name)
    generators = ROOT / "build" / "linux-x86_64" / "generators"  # So that they are built once.
    shared = [] if platform == "linux-x86_64" else [f"-DCMAKE_PROGRAM_PATH={generators}"]
    run("cmake", "--preset", platform, f"-DKILN_SOURCES={sources}", *shared)
    run("cmake", "--build", folder, "--parallel", f"{os.cpu_count()}", "--target", *targets)
    return folder


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def pack_archive(platform: str, built: Path) -> Path:
    tree = fresh(built / f"kiln-{VERSION}-{platform}")
    run("cmake", "--install", built, "--prefix", tree)
    kind = "zip" if platform.startswith("windows") else "gztar"
    shutil.make_archive(f"{DIST / tree.name}", kind, built, tree.name, owner="root", group="root")
    return tree


def pack_wheel(tree: Path) -> None:
    """The archive's own library and command, with the Python package."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wheel = fresh(tree.with_name("wheel"))
    shutil.copytree(ROOT / "capi/python/kiln", wheel / "kiln", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(tree / "lib/libkiln.so", wheel / "kiln")
    scripts, info = wheel / f"kiln-{VERSION}.data/scripts", wheel / f"kiln-{VERSION}.dist-info"
    scripts.mkdir(parents=True)
    shutil.copy(tree / "bin/kiln", scripts)
    shutil.copytree(tree / "share/doc/kiln/licences", info / "licenses")
    shutil.copy(ROOT / "LICENSE", info / "licenses")
    metadata = [
        "Metadata-Version: 2.1",
        "Name: kiln",
        f"Version: {VERSION}",
        f"Summary: {project['description']}",
        "License: Apache-2.0",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {name}" for name in project["dependencies"]),
    ]
    form = ["Wheel-Version: 1.0", "Generator: kiln", "Root-Is-Purelib: false", *(f"Tag: {tag}" for tag in WHEEL_TAGS)]
    for name, lines in (("METADATA", metadata), ("WHEEL", form)):
        (info / name).write_text("\n".join(lines) + "\n")
    run(sys.executable, "-m", "wheel", "pack", wheel, "--dest-dir", DIST)


def pack_npm(built: Path) -> None:
    """And the page, which is built on it."""
    package = fresh(ROOT / "capi/js/dist")
    run("npx", "tsc", "--project", "capi/js")
    shutil.copy(built / "bin/glue.js", package)
    shutil.copy(built / "bin/glue.wasm", package / "kiln.wasm")
    shutil.copytree(built / "licences", package / "licences")
    shutil.copy(ROOT / "LICENSE", package)
    run("npm", "pack", "--silent", "--workspace", "kiln", "--pack-destination", DIST)
    run("node", "examples/web/build.js", DIST / f"kiln-{VERSION}.html")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="where the dependencies' archives are kept")
    parser.add_argument("platforms", nargs="+", help="presets of CMakePresets.json")
    arguments = parser.parse_args()

    DIST.mkdir(parents=True, exist_ok=True)
    fetch_sources(arguments.sources)
    for platform in arguments.platforms:
        if platform == "wasm":
            pack_npm(build(platform, arguments.sources, ["kiln_wasm"]))
            continue
        tree = pack_archive(platform, build(platform, arguments.sources, ["all"]))
        if platform == "linux-x86_64":
            pack_wheel(tree)
    for file in sorted(DIST.iterdir()):
        print(f"{file.stat().st_size / 1e6:5.1f} MB  {file.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
