"""What limits a fit on many cores, by py-spy's samples of it on one thread."""

import subprocess

from benchmarks.harness import STORE, WORK, clear, environment, streampca


def samples(data, *flags):
    """Those within a task, and those outside any."""
    clear()
    record = WORK / "samples"
    spy = [environment("spy") / "py-spy", "record", "--rate=200", "--format=raw", "--nonblocking", "-o", record, *flags]
    fit = streampca("fit", data.path, "-o", STORE, "--no-scores", "--workers=1")
    subprocess.run([*spy, "--", *fit], capture_output=True)  # it may miss the fit's exit, and call that a failure
    stacks = [line.rpartition(" ") for line in record.read_text().splitlines()]
    record.unlink()
    within = sum(int(times) for stack, _, times in stacks if "_summarise " in stack)
    return within, sum(int(times) for *_, times in stacks) - within


def shares(sets):
    print("\n### More cores\n\n| | tasks hold the GIL | serial share of the run |\n| --- | --: | --: |")
    for title, data in sets.items():
        (tasks, serial), (held, _) = samples(data), samples(data, "--gil")
        print(f"| {title} | {held / tasks:.1%} | {serial / (serial + tasks):.0%} |", flush=True)
