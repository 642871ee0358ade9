"""Run as: TOPCLUSTER_OS=debian-13 python with_dask.py"""

import math
import platform

from dask.distributed import Client
from dask_jobqueue import SLURMCluster


def count(first: int) -> tuple[int, str]:
    """Counts the primes among 100,000 numbers, and names the system that did."""
    numbers = range(max(first, 2), first + 100_000)
    primes = sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)
    return primes, "{ID}-{VERSION_ID}".format(**platform.freedesktop_os_release())


with SLURMCluster(cores=1, memory="2GiB", n_workers=2) as cluster, Client(cluster) as client:
    client.wait_for_workers(2, timeout=900)
    workers = list(client.nthreads())
    parts = [client.submit(count, n, workers=at) for n, at in zip([0, 100_000], workers)]
    # Each worker fetches the other's part.
    both = [client.submit(list, parts, workers=at, pure=False) for at in workers]
    counts, systems = zip(*client.gather(both)[0])
    print(f"{sum(counts)} primes below 200000, counted on", *set(systems))
