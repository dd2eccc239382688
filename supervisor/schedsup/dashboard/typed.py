"""What a person types into the form, in the stricter notation that a resource is stored in."""

from schedsup.contract import fields
from schedsup_actors import timing


def as_cron(text: str, place: str) -> str:
    """Numeric cron for one that has names, such as `mon-fri`, or for a macro."""
    if not any(character.isalpha() for character in text):
        return fields.cron(" ".join(text.split()), place)
    try:
        when = timing.parse_when(text)
    except timing.TimingError as error:
        if len(text.split()) == 5:  # any other text may be a misplaced prompt, which it quotes
            raise fields.invalid(place, f"is not valid: {error}") from None
        when = None
    numeric = " ".join(timing.numeric_fields(when)) if isinstance(when, timing.Cron) else ""
    if not numeric or "l" in numeric or "#" in numeric:
        fault = 'must be plain cron for a resource, such as "30 9 * * mon-fri"'
        raise fields.invalid(place, f"{fault}; a new schedule takes every other form")
    return fields.cron(numeric, place)


def as_milliseconds(text: str, place: str) -> int:
    try:
        return timing.parse_duration(text)
    except timing.TimingError:
        raise fields.invalid(place, "must be a duration, such as 90s, 15m or 1h30m") from None
