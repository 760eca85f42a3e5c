"""The records in abi/ of what the releases have promised, and the rules by which they may change.

A record is a set of facts, one on each line. The facts are chosen so that a compatible change only adds some, and so
that any other change makes one untrue.
"""

from typing import NamedTuple

# This claim may lapse, because an argument may become optional. But nothing that is recorded may gain such an argument.
REQUIRED = "is required"
# This claim only shows that a JSON key exists, so it holds whatever the key's value is.
NULL = "null"

HEADER = """\
# What anyccl's releases have promised: {}.
# `./dev record-abi` adds to this file. Never remove or change a line, because users' programs rely on it.
"""


class Fact(NamedTuple):
    owner: str  # A command, function or class.
    member: str  # One of its flags, keys or parameters, or "-" for the owner itself.
    claim: str

    def __str__(self):
        return " | ".join(self)


def read(path):
    return {Fact(*line.split(" | ", 2)) for line in path.read_text().splitlines() if not line.startswith("#")}


def write(path, subject, facts):
    path.write_text(HEADER.format(subject) + "".join(f"{fact}\n" for fact in sorted(facts)))


def missing_from(facts, others):
    """Returns those of `facts` that `others` does not state or imply."""
    members = {(fact.owner, fact.member) for fact in others}
    return {fact for fact in facts - others if fact.claim != NULL or (fact.owner, fact.member) not in members}


def broken_promises(recorded, current):
    owners = {fact.owner for fact in recorded}
    gone = [fact for fact in missing_from(recorded, current) if fact.claim != REQUIRED]
    demanded = [fact for fact in current - recorded if fact.claim == REQUIRED and fact.owner in owners]
    return [f"no longer true: {fact}" for fact in sorted(gone)] + [f"new demand: {fact}" for fact in sorted(demanded)]


def additions(recorded, current):
    with_values = {fact for fact in current if fact.claim != NULL}
    return missing_from(with_values, recorded) | missing_from(current - with_values, recorded | with_values)
