"""Run as: TOPCLUSTER_OS=debian-13 python with_submitit.py"""

import math
import platform

import submitit


def count(first: int) -> tuple[int, str]:
    """Counts the primes among 100,000 numbers, and names the system that did."""
    numbers = range(max(first, 2), first + 100_000)
    primes = sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)
    return primes, "{ID}-{VERSION_ID}".format(**platform.freedesktop_os_release())


executor = submitit.AutoExecutor(folder="submitit-logs")
executor.update_parameters(timeout_min=20, mem_gb=1)
counts, systems = zip(*(job.result() for job in executor.map_array(count, [0, 100_000])))
print(f"{sum(counts)} primes below 200000, counted on", *set(systems))
