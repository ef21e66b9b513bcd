"""Lines of tab-separated values that a spreadsheet takes for what they are."""

import re
from collections.abc import Iterable


def tsv_line(cells: Iterable[object]) -> str:
    return "\t".join(_cell(str(cell)) for cell in cells)


def _cell(text: str) -> str:
    """An apostrophe keeps an id or a label from being run as a formula."""
    text = f"'{text}" if re.match(r"[=@]|[-+](?![\d.]*(e[-+]?\d+)?$)", text) else text
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'["\t\n\r]', text) else text
