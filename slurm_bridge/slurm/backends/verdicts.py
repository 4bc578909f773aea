"""Tells from Slurm's words whether a failed request is in doubt, may work later, or never will."""

from __future__ import annotations

import re

from slurm_bridge.slurm.errors import Busy, Full, Outage, Refusal

# After these, the request may have been carried out.
_DOUBTFUL = re.compile(
    "unable to con(tact|nect)|timed out|connection|zero bytes|temporarily|try again later"
    # Options such as --gpus-per-socket are named in refusals.
    "|communication|(?<![-_])socket(?!s)|munge|authentication|credential|rate limit|standby mode"
    "|configuration source|unexpected message|message (send|receive) failure|insane message"
    "|header lengths|incompatible versions|can't find an address|internal error|unable to process",
    re.IGNORECASE,
)
# Slurm has taken no job, as it is closed for a while or cannot reach its directory of accounts.
_PASSING = re.compile(
    "partition not available|partition in down state|submissions disabled|not available now"
    "|not usable now|currently (un|not )available|required node not available|nodes are busy"
    "|maintenance reservation|unable to create job record|error writing script"
    "|invalid (user|group) id|unable to resolve (user|group)",
    re.IGNORECASE,
)
_FULL = re.compile(r"(Max|Grp)SubmitJob")
_OWN_LIMIT = re.compile("AssocMaxSubmitJob|MaxSubmitJobPerUser")
# Of a submission, or of a trial.
_LAST_WORD = re.compile(r"(?:submission failed|allocation failure): (?!Unspecified error)([^;]+)$")


def is_doubtful(message: str) -> bool:
    return bool(_DOUBTFUL.search(message))


def is_own_limit(message: str) -> bool:
    """Whether only the account's own jobs count against the limit that it has reached."""
    return bool(_OWN_LIMIT.search(message))


def is_only_lack_of_nodes(message: str) -> bool:
    """Unlike a real submission, a trial fails like this while all its nodes are drained."""
    return message.endswith("Requested node configuration is not available") and ";" not in message


def of_change(message: str) -> Exception:
    return Outage(f"Slurm does not answer: {message}") if is_doubtful(message) else Refusal(message)


def of_submission(message: str) -> Exception:
    if _FULL.search(message):
        wait = "The pod waits for one of them to end"
        return Full(f"The account has as many jobs as Slurm allows: {message}. {wait}")
    # A site's own advice comes before Slurm's verdict, and may hold any word.
    verdict = found[1] if (found := _LAST_WORD.search(message)) else message
    if _PASSING.search(verdict):
        return Busy(f"Slurm takes no such job at present: {message}. The pod waits until it does")
    if is_doubtful(verdict) or not message:
        return Outage(f"Slurm does not answer: {message or 'sbatch failed without a word'}")
    return Refusal(message)
