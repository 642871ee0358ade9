"""Prints the seconds that HyperQueue takes for tasks of `true`: COUNT kept|discarded CORES...

Each of CORES is a worker, and all are up before the clock starts.
"""

import multiprocessing
import os
import sys
import tempfile
import time

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig


def serve(directory, workers, parent):
    """Workers fork for each task, so they are kept out of the process that has all tasks in memory."""
    with LocalCluster(directory) as cluster:
        for cores in workers:
            cluster.start_worker(WorkerConfig(cores=int(cores)))
        parent.send(cluster.cluster.server_dir)
        parent.recv()


def run(client, directory, count, streams):
    job = Job(default_workdir=directory)
    for number in range(count):
        job.program(["true"], env={"N": str(number)}, **streams)
    # The client asks only once a second whether all is done, so a last task notes the time.
    job.program(["touch", "end"], priority=-1, **streams)
    start = time.time()
    client.wait_for_jobs([client.submit(job)])
    return max(os.path.getmtime(f"{directory}/end"), time.time() - 1) - start


def main(count, output, *workers):
    streams = {} if output == "kept" else {"stdout": None, "stderr": None}
    with tempfile.TemporaryDirectory() as directory:
        near, far = multiprocessing.Pipe()
        cluster = multiprocessing.Process(target=serve, args=(directory, workers, far), daemon=True)
        cluster.start()
        client = Client(near.recv())
        run(client, directory, 100, streams)
        seconds = run(client, directory, int(count), streams)
        near.send(None)
        cluster.join()
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
