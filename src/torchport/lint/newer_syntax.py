"""Telling syntax that a later Python accepts from a mistake."""

from __future__ import annotations

import re
import sys

# The release, what it added, and a pattern for the line at which an earlier parser stops.
_ADDITIONS = (
    ((3, 11), "`except*`", r"^\s*except\s*\*"),
    ((3, 11), "unpacking in a subscript or an annotation", r"\w\[(?:[^\[\]()]*, *)?\*\w|\*\w+ *: *\*\w"),
    ((3, 13), "a default for a type parameter", r"^\s*(?:type|class|(?:async +)?def) +\w+ *\[[^\]=]*=[^=]"),
    ((3, 12), "a `type` statement", r"^\s*type +\w+ *(?:\[|=[^=])"),
    ((3, 12), "type parameters", r"^\s*(?:class|(?:async +)?def) +\w+ *\["),
    ((3, 14), "a template string", r"""(?i)(?<![\w'"\\%])(?:tr?|rt)(["']).*(?:\1|$)"""),
    (
        (3, 12),
        "quotes, a backslash or a line break inside an f-string's braces",
        r"""(?i)\b(?:fr?|rf)(["'])(?:(?!\1).)*\{(?:[^{}]*(?:\1[^{}]*\1|\\)[^{}]*\}|(?:(?!\1)[^{}])*$)""",
    ),
    ((3, 15), "a lazy import", r"^\s*lazy +(?:import|from) "),
)
# Python 2 wrote `except Error, name`, so the second name must look like a class.
_SEVERAL_EXCEPTIONS = ((3, 14), "`except` without parentheses", r"^\s*except\*? +[\w.]+(?:, *(?:\w+\.)*[A-Z]\w+)+ *:")
_MAX_LINE = 1000  # characters that are searched


def newer_syntax(text: str, error: SyntaxError) -> str:
    """Why this Python cannot parse the text, if the line at fault uses something from a later one. Else ""."""
    if not error.lineno or isinstance(error, IndentationError):
        return ""
    lines = text.split("\n")
    # Before 3.12, an error inside an f-string can be placed at the end of its statement.
    first = max(error.lineno - (6 if error.msg.startswith("f-string") else 1), 0)
    for number in range(min(error.lineno, len(lines)), first, -1):
        line = lines[number - 1][:_MAX_LINE]
        for release, addition, pattern in (*_ADDITIONS, _SEVERAL_EXCEPTIONS):
            searched = re.sub(r"""(["']).*?\1""", r"\1\1", line) if "f-string" not in addition else line
            if sys.version_info < release and re.search(pattern, searched):
                needed, running = ("{}.{}".format(*version[:2]) for version in (release, sys.version_info))
                return (
                    f"line {number} has {addition}, which is syntax of Python {needed}, "
                    f"newer than the Python {running} that runs torchport. Run torchport on Python {needed} or later"
                )
    return ""
