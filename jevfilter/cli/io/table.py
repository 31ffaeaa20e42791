"""A table for people, printed row by row."""

import unicodedata
from typing import TextIO

from rich.console import Console
from rich.text import Text

from jevfilter.cli.io.rows import as_text
from jevfilter.cli.io.writing import Result

_COLOURS = {"keep": "green", "allow": "green", "review": "yellow", "drop": "red", "block": "red"}
_SHOWN_CHARACTERS = 500


class TableWriter:
    def __init__(self, out: TextIO, text_column: str, heading_column: str | None) -> None:
        self._console = Console(file=out, highlight=False)
        self._text_column = text_column
        self._heading_column = heading_column
        self._heading: str | None = None
        self._started = False

    def write(self, result: Result) -> None:
        row, report = result.row, result.report
        is_answer = "answer" in report
        if not self._started:
            self._started = True
            names = ("answer", "score") if is_answer else ("action", "why")
            self._print("line", names[0], "conf.", names[1], self._text_column, is_answer, "bold")
        if "line" in report:
            text = report.get("raw", "")
        else:
            text = report.get("compressed") or row.text(self._text_column)
            self._print_heading(result)

        confidence = "-" if report["confidence"] is None else f"{report['confidence']:.3f}"
        outcome = report["answer" if is_answer else "action"] or "not judged"
        if not report["judged"]:
            detail, text = "" if is_answer else "not judged", f"({report['error']}) {text}"
        elif is_answer:
            detail = f"{report['score']:.2f}" if "score" in report else ""
        else:
            reason = report.get("reason", "screened")
            detail = report["rule"] if reason == "screened" else reason.replace("_", " ")
            detail = "" if outcome == "allow" else detail
            if detail and "compressed" not in report and report["span"] and report["span"]["start"]:
                text = "…" + text[report["span"]["start"] :]
        style = "" if is_answer else _COLOURS[outcome]
        self._print(str(row.line), outcome, confidence, detail, text, is_answer, style)

    def close(self) -> None:
        pass

    def _print_heading(self, result: Result) -> None:
        heading = self._heading_column and as_text(result.row.get(self._heading_column))
        if heading and heading != self._heading:
            line = Text(_printable(heading), "bold cyan")
            if (enough := result.report.get("sufficiency")) is not None:
                line.append(f"  sufficiency {enough:.2f}", "dim")
            self._console.print(line)
        self._heading = heading

    def _print(
        self, line: str, outcome: str, sure: str, detail: str, text: str, wide: bool, style: str
    ) -> None:
        cells = (
            (line.rjust(5), max(5, len(line)), "dim"),
            (outcome, 18 if wide else 6, style),
            (sure, 5, style),
            (detail, 5 if wide else 15, style),
        )
        out = Text(no_wrap=True, overflow="ellipsis")
        for content, width, cell_style in cells:
            cell = Text(_printable(content, keep_spaces=True), cell_style)
            cell.truncate(width, overflow="ellipsis", pad=True)
            out.append_text(cell).append("  ")
        out.append(_printable(text), "bold" if style == "bold" else "")
        self._console.print(out, no_wrap=True, overflow="ellipsis")


def _printable(text: str, *, keep_spaces: bool = False) -> str:
    """Make one line of a text, without the control characters that would drive the terminal."""
    text = text[:_SHOWN_CHARACTERS]
    return "".join(
        "\ufffd"
        if unicodedata.category(c) in {"Cc", "Cs"} or unicodedata.bidirectional(c) in {"RLO", "LRO"}
        else c
        for c in (text if keep_spaces else " ".join(text.split()))
    )
