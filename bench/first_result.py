"""Prints the milliseconds and the MiB of peak memory that one runtime takes to load a file and give its first result.

The runtime's library is already imported by then, so neither figure counts that.
"""

import sys
import time
from pathlib import Path

import numpy as np
from peak_memory import PeakMemory
from runners import PEERS, Kiln


def main() -> None:
    runtime, file, sample_file = sys.argv[1:]
    peers = {peer.name: peer for peer in PEERS}
    load = peers[runtime].start() if runtime in peers else Kiln(Path(runtime)).load
    sample = np.load(sample_file)
    peak, start = PeakMemory(), time.perf_counter()
    run = load(Path(file), sample, 1)
    run()
    print(1000 * (time.perf_counter() - start), peak.added_mebibytes())


if __name__ == "__main__":
    main()
