"""A payload that burns CPU and sleeps as told, and prints how long each phase took."""

import sys
import time

for phase in sys.argv[1:]:
    kind, seconds = phase.split(":")
    began, done_at = time.perf_counter(), time.process_time() + float(seconds)
    if kind == "sleep":
        time.sleep(float(seconds))
    while kind == "burn" and time.process_time() < done_at:
        sum(range(1000))
    print(time.perf_counter() - began)
