import sys

from benchmarks.suites import SUITES

if unknown := [name for name in sys.argv[1:] if name not in SUITES]:
    sys.exit(f"No suite is named {unknown[0]}. The suites are {', '.join(SUITES)}.")
for name in sys.argv[1:] or SUITES:
    SUITES[name]()
