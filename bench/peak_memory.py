"""How far a piece of work raises this process's resident memory, on Linux."""

import re
from pathlib import Path


class PeakMemory:
    """Counts from when it is made."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        self.before = _kibibytes("VmRSS")

    def added_mebibytes(self) -> float:
        return (_kibibytes("VmHWM") - self.before) / 1024


def _kibibytes(key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
