"""Runs one command and writes its cost to a file.

A child's peak memory starts at its parent's, so the parent has to be as small as this script.
"""

import os
import resource
import sys
import time

report, cap, *command = sys.argv[1:]
if int(cap):
    resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
moved = ["0", "0"]
if sys.platform == "linux":  # these include the children that have ended
    with open("/proc/self/io", encoding="ascii") as file:
        moved = file.read().split()[1:4:2]
with open(report, "w", encoding="utf-8") as file:
    cpu = usage.ru_utime + usage.ru_stime
    print(os.waitstatus_to_exitcode(status), seconds, cpu, peak, *moved, file=file)
