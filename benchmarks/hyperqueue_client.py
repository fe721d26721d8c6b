"""Runs in HyperQueue's own environment. Prints the seconds from submit to the last task's end."""

import json
import os
import sys
import time

from hyperqueue import Client, Job


class UnfinishedError(Exception):
    pass


def has_finished(client, job):
    """The stock wait sleeps for a second between polls, so it is left after its first."""

    def leave_unless_finished(progress):
        if not progress[job.id]["completed"]:
            raise UnfinishedError

    try:
        failed = client.connection.wait_for_jobs([job.id], leave_unless_finished)
    except UnfinishedError:
        return False
    assert not failed, "tasks failed"
    return True


def main(count, command, keep_output):
    client = Client(os.environ["HQ_SERVER_DIR"])
    streams = {} if keep_output else {"stdout": None, "stderr": None}
    began = time.perf_counter()
    job = Job()
    for _ in range(count):
        job.program(command, **streams)
    submitted = client.submit(job)
    while not has_finished(client, submitted):
        time.sleep(0.02 if count > 1 else 0.0005)
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
