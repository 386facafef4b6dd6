"""What a call costs besides time: its peak memory, and the least time its products could take.

As a script, it runs a command and prints that process's peak memory, in MB, on standard error.
"""

import ctypes
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def peak_memory():
    """Yields a dict that gets `peak_mb`: the rise in peak resident memory, or in a GPU's."""
    import torch

    def resident(field):
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024

    found = {}
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        yield found
        found["peak_mb"] = (torch.cuda.max_memory_allocated() - before) / 1e6
    elif os.access("/proc/self/clear_refs", os.W_OK):
        ctypes.CDLL(None).malloc_trim(0)  # or reuse of freed memory would not show
        Path("/proc/self/clear_refs").write_text("5")
        before = resident("VmRSS") - resident("RssFile")  # mapped weights are no working memory
        yield found
        found["peak_mb"] = max(resident("VmHWM") - resident("RssFile") - before, 0) / 1e6
    else:
        yield found


@contextmanager
def least_product_time():
    """Yields a dict that gets `floor_ms`, if the call used our kernel for matrix products.

    Each product counts as its arithmetic at the cores' peak, or as reading its weights from memory,
    whichever is longer.
    """
    from tsrt import _layers

    found, products, linear = {}, [], _layers.linear

    def counted(*arguments):
        rows, inputs, outputs, _, kind, _, _, _, activation = arguments[5:14]
        products.append((rows, inputs * outputs * (2 if activation > 2 else 1), kind))
        linear(*arguments)

    _layers.linear = counted
    try:
        yield found
    finally:
        _layers.linear = linear
    if products:
        found["floor_ms"] = 1e3 * sum(
            max(2 * rows * size / peaks(kind)[0], size * (4, 2, 1, 2)[kind] / peaks(kind)[1])
            for rows, size, kind in products
        )


@cache
def peaks(kind):
    """Operations a second in one type of product, and bytes read a second."""
    import torch

    with TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peaks.cpp"), Path(folder, "peaks")
        subprocess.run(
            ["c++", "-O2", "-fopenmp", "-march=native", source, "-o", program], check=True
        )
        printed = subprocess.check_output([program, str(torch.get_num_threads()), str(kind)])
    return [float(word) for word in printed.split()]


if __name__ == "__main__":
    status = subprocess.run(sys.argv[1:]).returncode
    unit = 1 if sys.platform == "darwin" else 1024
    print(
        "\n", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6, file=sys.stderr
    )
    sys.exit(status)
