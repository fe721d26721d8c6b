"""A job's states, the legal moves between them, and the words for why an attempt ended."""

from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"  # waiting, but not to start until it is released
    ASSIGNED = "assigned"  # given to a pilot that has not reported its start
    RUNNING = "running"
    SUSPENDED = "suspended"  # frozen on its node
    DONE = "done"
    FAILED = "failed"
    KILLED = "killed"


FINAL_STATES = frozenset({State.DONE, State.FAILED, State.KILLED})
WITH_PILOT = frozenset({State.ASSIGNED, State.RUNNING, State.SUSPENDED})
UNSTARTED = frozenset({State.WAITING, State.HELD})

TRANSITIONS: dict[State, frozenset[State]] = {
    State.WAITING: FINAL_STATES | {State.ASSIGNED, State.HELD},
    State.HELD: FINAL_STATES | {State.WAITING},
    State.ASSIGNED: FINAL_STATES | {State.RUNNING, State.WAITING},
    State.RUNNING: FINAL_STATES | {State.WAITING, State.SUSPENDED},
    State.SUSPENDED: FINAL_STATES | {State.WAITING, State.RUNNING},
    # Only `resubmit` leaves a final state, and a failure that a quarantine shows to be the node's.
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
    EXPIRED = "expired"  # it waited for too long
    DEPENDENCY = "dependency"  # a node that it needs did not succeed
    SKIPPED = "skipped"  # it was to run on a failure that did not happen


class Fault(StrEnum):
    JOB = "job"
    SITE = "site"
    PILOTAGE = "pilotage"

    @property
    def phrase(self) -> str:
        return "Pilotage's fault" if self is Fault.PILOTAGE else f"the {self}'s fault"
