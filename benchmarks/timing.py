"""Timing rivals side by side."""

import platform
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch


def interleaved(rivals, rounds=15, warmup=2, in_a_row=1):
    """The median seconds of each callable. Turns alternate, so that drift hits all alike.

    With several calls in a row, only the last is timed, so that no rival pays for caches that another emptied.
    """
    seconds = {name: [] for name in rivals}
    for _ in range(warmup + rounds):
        for name, run in rivals.items():
            for _ in range(in_a_row):
                started = time.perf_counter()
                run()
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[warmup:]) for name, times in seconds.items()}


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{name}, {torch.get_num_threads()} thread(s){gpu}, torch {torch.__version__}"


def run_parts(parts, *arguments):
    """The functions that the command line names, or else all."""
    known = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"There is no part {unknown.pop()!r}. Choose from: {', '.join(known)}.")
    print(hardware())
    for name in sys.argv[1:] or known:
        known[name](*arguments)


def peak_bytes(pid="self"):
    """Zero once the process has ended. Unlike `getrusage`, it leaves out what its parent held."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def peak_of(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, peak_bytes(process.pid))
            time.sleep(0.1)
    assert process.returncode == 0
    return peak
