"""The text that Excel shows for a number or a date, in the formats that ids are given."""

import re
from datetime import date, datetime, time

# Quoted text, an escaped character, a colour or locale, padding, a part of a date, or any one character.
_TOKEN = re.compile(r'"[^"]*"|\\.|\[[^]]*]|[_*].|y+|m+|d+|.', re.I)
# Excel shows this format as the computer's region does, which the file does not record.
_REGIONAL_DATE = "mm-dd-yy"
_MONTHS = "January February March April May June July August September October November December"


def stored_text(value: object) -> str:
    """A cell's value, whatever its format."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def shown_text(value: object, number_format: str) -> str:
    """A cell as it looks, such as 007 for 7, unless its format hides part of the value."""
    shown = None
    if isinstance(value, datetime):
        if value.time() == time() and number_format != _REGIONAL_DATE:
            shown = _shown_date(value, _tokens(number_format))
    elif isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
        shown = _shown_number(value, _tokens(number_format))
    return shown or stored_text(value)


def _tokens(number_format: str) -> list[str]:
    """Of the format's first section; the others are for negative numbers, zero and text."""
    tokens = _TOKEN.findall(number_format)
    if ";" in tokens:
        tokens = tokens[: tokens.index(";")]
    return [token for token in tokens if token[0] not in "[_*"]


def _literal(token: str) -> str:
    return token.strip('"').removeprefix("\\")


def _shown_date(day: date, tokens: list[str]) -> str | None:
    month = _MONTHS.split()[day.month - 1]
    parts = {
        "yyyy": f"{day.year}",
        "yy": f"{day.year % 100:02}",
        "mmmm": month,
        "mmm": month[:3],
        "mm": f"{day.month:02}",
        "m": f"{day.month}",
        "dd": f"{day.day:02}",
        "d": f"{day.day}",
    }
    if any(token.isalpha() and token.lower() not in parts for token in tokens):
        return None
    return "".join(parts.get(token.lower(), _literal(token)) for token in tokens)


def _shown_number(number: float, tokens: list[str]) -> str | None:
    if "0" not in tokens or {"%", ",", "E", "e", "?"} & set(tokens):
        return None
    point = tokens.index(".") if "." in tokens else len(tokens)
    decimals = tokens[point:].count("0")
    if round(number, decimals) != number:
        return None
    digits = list(f"{number:.{decimals}f}".replace(".", "").zfill(tokens.count("0")))
    places = [index for index, token in enumerate(tokens) if token == "0" or (token == "#" and index < point)]
    shown = ["" if token == "#" else _literal(token) for token in tokens]
    # Digits fill the places from the right, and the first place takes any that are left over.
    for place in reversed(places[1:]):
        if digits:
            shown[place] = digits.pop()
    shown[places[0]] = "".join(digits)
    return "".join(shown)
