"""Spelling names and text in Spark's SQL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from varve._place import Place

# One name may stand for a list of one.
Names = str | Sequence[str]

_PART = r"`(?:[^`]|``)+`|[^.`]+"
_DOTTED_NAME = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*")


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def name(text: str) -> str:
    """Quote one name, such as a column's."""
    return "`" + _checked(text).replace("`", "``") + "`"


def name_list(names: Names) -> str:
    return "(" + ", ".join(name(each) for each in as_list(names)) + ")"


def dotted_name(text: str) -> str:
    """Quote each part of a table's name. A part that holds a dot comes in backticks."""
    if not _DOTTED_NAME.fullmatch(_checked(text)):
        return name(text)
    parts = re.findall(_PART, text)
    return ".".join(part if part.startswith("`") else name(part) for part in parts)


def string(text: str) -> str:
    return "'" + _checked(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def enclosed(expression: str) -> str:
    """Put the user's SQL in parentheses. The line ends first, since the SQL may end in a comment."""
    return "(" + _checked(expression) + "\n)"


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a name or an expression must be a str, not {type(text).__name__}")
    return text


@dataclass
class Statement:
    """Lines of SQL, each with the place in Python that gave it."""

    place: Place
    lines: list[str] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)

    def add(self, text: str, place: Place | None = None) -> None:
        for line in text.split("\n"):
            self.lines.append(line)
            self.places.append(place or self.place)

    def add_query(self, query: "Query") -> None:
        self.lines += query.text.split("\n")
        self.places += query.places


@dataclass(frozen=True)
class Query:
    """What a decorated function has returned, with a place for each line."""

    text: str
    places: list[Place]
