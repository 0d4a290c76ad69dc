"""Timing contestants in turn, and printing the results."""

import os
import statistics
import time

ROUNDS = 9
# Long enough for the last contestant's idle threads to stop spinning.
REST = 0.15


def interleaved(contestants, seconds=0.25, rounds=ROUNDS):
    """The median time of one call of each, over rounds in which each runs for about `seconds`."""
    for call in contestants.values():
        call()  # Compilation and first allocations are not counted.
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, call in contestants.items():
            time.sleep(REST)
            calls, began = 0, time.perf_counter()
            while not calls or time.perf_counter() - began < seconds:
                call()
                calls += 1
            times[name].append((time.perf_counter() - began) / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def cpu_seconds():
    """Return the CPU time of this process, and of the commands that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def against(times, peer):
    """A peer's time, and how many times as fast netcli is."""
    return f"{duration(times[peer])} ({times[peer] / times['netcli']:.2f}x)"


def print_table(header, rows):
    """Print a Markdown table, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
