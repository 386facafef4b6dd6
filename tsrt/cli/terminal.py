"""Showing text on a terminal without letting users' text act on it."""

from rich.console import Console


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def note(message: str, style: str = "dim") -> None:
    """Write a line to standard error."""
    Console(stderr=True, soft_wrap=True).out(printable(message), style=style, highlight=False)
