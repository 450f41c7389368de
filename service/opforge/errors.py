"""Failures that are reported to the user as a message, without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class OpforgeError(Exception):
    """A failure whose message is all that the user needs."""

    exit_code = 1


class InputError(OpforgeError, ValueError):
    """A file, key, value or request that cannot be used. The message names the cause and the fix."""

    exit_code = 2


class NotFoundError(InputError):
    """A file, model or version that does not exist."""


class RefusedError(OpforgeError):
    """A valid request that a gate turned down."""


class DivergedError(OpforgeError):
    """A computation on valid input whose numbers stopped being finite."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest known one, or lists them."""
    known = list(known)
    if nearest := get_close_matches(name.lower(), known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."


def redact(text: str) -> str:
    """Without the passwords and signatures that URLs can carry."""
    return re.sub(
        r"(?i)(?<=://)[^/\s@]+(?=@)|(?<=signature=)[^&\s]+|(?<=token=)[^&\s]+|(?<=[?&]sig=)[^&\s]+", "***", text
    )
