"""Errors for bad timing input, and the helpers that check its length and quote it."""

MAX_TEXT = 1024


class TimingError(ValueError):
    """A `when`, duration, instant or zone that cannot be used. The message gives the fix."""


class NeverMatches(TimingError):
    """A well-formed cron expression for a date that never comes."""


def normalise(text: str, what: str) -> str:
    """Lower-case `text` and collapse its spacing, unless it is too long to be a `what`."""
    if len(text) > MAX_TEXT:
        raise TimingError(f"this {what} is too long: use at most {MAX_TEXT} characters")
    return " ".join(text.lower().split())


def quote(text: str) -> str:
    """Input as a message may show it: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:60] + "...")
