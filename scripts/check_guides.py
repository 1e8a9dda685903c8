"""Follows the manual's guides word for word, and checks its links and the messages that it quotes.

In a `console` block, each line after `$ ` is run, and must print the lines that follow it, in order. There `...` stands
for any text, and a number may be a little off, since calibration depends on the instruction set. A block whose
language is followed by a file name is saved as that file. Other blocks are only shown.
"""

import math
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = r"-?\d+(?:\.\d+)?"
SEPARATOR = "@@@ status"


@dataclass
class Step:
    command: str
    shown: list[str] = field(default_factory=list)


def steps_of(page: Path) -> list[Step]:
    steps = []
    for language, name, text in BLOCK.findall(page.read_text()):
        if name:
            steps.append(Step(f"cat >{name} <<'END_OF_FILE'\n{text}END_OF_FILE"))
        for line in text.splitlines() if language == "console" else []:
            if line.startswith("$ "):
                steps.append(Step(line[2:]))
            elif steps[-1].command.endswith("\\"):
                steps[-1].command += "\n" + line
            elif line not in ("", "..."):
                steps[-1].shown.append(line)
    return steps


def is_alike(shown: str, printed: str) -> bool:
    parts = re.split(rf"(\.\.\.|{NUMBER})", " ".join(shown.split()))
    texts, marks = parts[::2], parts[1::2]
    patterns = [".*" if mark == "..." else f"({NUMBER})" for mark in marks]
    pattern = "".join(re.escape(text) + one for text, one in zip(texts, [*patterns, ""], strict=True))
    match = re.fullmatch(pattern, " ".join(printed.split()))
    numbers = [float(mark) for mark in marks if mark != "..."]
    return match is not None and all(
        math.isclose(a, float(b), rel_tol=0.05, abs_tol=0.01) for a, b in zip(numbers, match.groups(), strict=True)
    )


def follow(page: Path, steps: list[Step]) -> list[str]:
    """Runs them in one shell, in a folder that looks like a checkout after `./dev build`."""
    script = "".join(f"{step.command}\necho {SEPARATOR} $?\n" for step in steps)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "build").mkdir()
        for path in ("examples", "build/release"):
            Path(folder, path).symlink_to(ROOT / path)
        shell = ["bash", "-c", f"exec 2>&1 </dev/null\n{script}"]
        printed = subprocess.run(shell, cwd=folder, stdout=subprocess.PIPE, text=True, timeout=600).stdout
    results = re.findall(rf"(.*?){SEPARATOR} (\d+)\n", printed, re.DOTALL)
    faults = []
    for step, (output, status) in zip(steps, results, strict=True):
        lines = iter(output.splitlines())
        missing = next((shown for shown in step.shown if not any(is_alike(shown, line) for line in lines)), None)
        if (status != "0") != any("error:" in line for line in step.shown):
            faults.append(f"{page}: `{step.command}` ended with status {status}:\n{output}")
        elif missing is not None:
            faults.append(f"{page}: `{step.command}` did not print\n{missing}\nbut\n{output}")
    return faults


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def broken_links(page: Path) -> list[str]:
    faults = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE) if target.is_file() and anchor else []
        anchors = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            faults.append(f"{page}: the link to {path}#{anchor} is broken")
    return faults


def unknown_messages(page: Path) -> list[str]:
    """The first column of its tables quotes messages, with `...` for what varies."""
    files = [path for folder in ("lib", "tools") for path in (ROOT / folder).rglob("*") if path.suffix in (".cc", ".h")]
    source = re.sub(r'"\s+"', "", "".join(path.read_text() for path in files))
    quoted = re.findall(r"^\| `(.*?)` \|", page.read_text(), re.MULTILINE)
    parts = [part.strip() for message in quoted for part in message.split("...")]
    return [f"{page}: no message says '{part}'" for part in parts if part not in source]


def main() -> None:
    faults = unknown_messages(ROOT / "docs/errors.md")
    patterns = ("*.md", "docs/**/*.md", "examples/*/*.md")
    for page in sorted(page for pattern in patterns for page in ROOT.glob(pattern)):
        faults += broken_links(page)
        if steps := steps_of(page):
            print(f"Following {page.relative_to(ROOT)}: {len(steps)} steps", flush=True)
            faults += follow(page, steps)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
