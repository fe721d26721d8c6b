"""A parameter sweep built in Python. It needs a profile: see docs/quickstart.md."""

from pilotage import Client, Command, JobSpec, Part, Values

words = ("alpha", "beta", "gamma")
sweep = Part(
    JobSpec(Command("/bin/echo", ("WORD",)), name="echo-WORD"),
    count=len(words),
    variables={"WORD": Values(words)},
)

with Client() as client:
    id = client.submit_jobs(sweep, name="sweep").id
    assert id is not None  # only a dry run has none
    client.wait(id)
    for job in client.ps(id):
        output = b"".join(piece.data for piece in client.logs(job.id))
        print(job.name, job.state, output.decode().strip())
