"""Prints the milliseconds and the KiB of peak memory that one runtime takes to load a file and give its first result.

The runtime's library is already imported by then, so neither figure counts that.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np
from runners import PEERS, Kiln


def kibibytes(key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    runtime, file, sample_file = sys.argv[1:]
    peers = {peer.name: peer for peer in PEERS}
    load = peers[runtime].start() if runtime in peers else Kiln(Path(runtime)).load
    sample = np.load(sample_file)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = kibibytes("VmRSS")
    start = time.perf_counter()
    run = load(Path(file), sample, 1)
    run()
    print(1000 * (time.perf_counter() - start), kibibytes("VmHWM") - before)


if __name__ == "__main__":
    main()
