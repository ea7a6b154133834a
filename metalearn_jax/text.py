"""Users' text in other programs' formats, where it must stay text."""

import re

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {mark: "\\" + mark for mark in "#$%&_{}"} | {"[": "{[}", "*": "{*}", "\n": " "}


def spreadsheet_text(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula.

    That includes what follows a semicolon or a tab, where some locales start a new cell.
    """
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", text)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))
