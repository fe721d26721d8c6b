"""A job's states, the legal moves between them, and the words for why an attempt ended."""

from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    ASSIGNED = "assigned"  # given to a pilot that has not reported its start
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    KILLED = "killed"


FINAL_STATES = frozenset({State.DONE, State.FAILED, State.KILLED})

TRANSITIONS: dict[State, frozenset[State]] = {
    State.WAITING: FINAL_STATES | {State.ASSIGNED},
    State.ASSIGNED: FINAL_STATES | {State.RUNNING, State.WAITING},
    State.RUNNING: FINAL_STATES | {State.WAITING},
    # Only `resubmit` leaves a final state.
    State.DONE: frozenset({State.WAITING}),
    State.FAILED: frozenset({State.WAITING}),
    State.KILLED: frozenset({State.WAITING}),
}


class Reason(StrEnum):
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    START = "start"  # the executable or the prologue did not get the job going
    TTL = "ttl"
    MEMORY = "memory"
    DISK = "disk"
    INPUT = "input"
    OUTPUT = "output"
    VALIDATION = "validation"
    LOST = "lost"  # the pilot or its runner vanished
    EVICTED = "evicted"  # the pilot gave the job back
    KILLED = "killed"
    DEPENDENCY = "dependency"  # a node that it needs did not succeed
    SKIPPED = "skipped"  # it was to run on a failure that did not happen


class Fault(StrEnum):
    JOB = "job"
    SITE = "site"
    PILOTAGE = "pilotage"
