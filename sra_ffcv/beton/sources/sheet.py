"""Finds the rows of file name and label in a table, however it was saved or typed."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sra_ffcv.beton.progress import some
from sra_ffcv.beton.sources.files import IMAGE_SUFFIXES, suffix
from sra_ffcv.beton.sources.parsing import decode_text
from sra_ffcv.beton.sources.splits import split_in
from sra_ffcv.errors import InputError

_FILE_HEADER = re.compile(r"(image|img|file|photo|picture)s?(file)?(name|path|id)?s?|path|name")
_LABEL_HEADER = re.compile(r"(label|class|classe|category|categorie|target|species|breed)(e?s|name|id)?")
_DELIMITERS = ",;\t| "
_ROWS_TO_JUDGE = 200


class Row(NamedTuple):
    line: int
    file: str
    label: str
    split: str


class Sheet:
    """`is_image` says whether a cell names one of the source's images. That shows which column is which."""

    def __init__(
        self, name: str, data: bytes, is_image: Callable[[str], bool], label_column: str | None
    ) -> None:
        self.name, self._is_image = some([name]), is_image
        self._text = decode_text(data)
        starts = {mark: list(itertools.islice(self._cells(mark), _ROWS_TO_JUDGE)) for mark in _DELIMITERS}
        naming = {
            mark: [(line, cells) for line, cells in rows if len(cells) > 1 and any(map(is_image, cells))]
            for mark, rows in starts.items()
        }
        # Spaces also part the words of any prose, where a number could pass for a file's name.
        naming[" "] = [row for row in naming[" "] if any(suffix(cell) in IMAGE_SUFFIXES for cell in row[1])]
        self._delimiter = max(_DELIMITERS, key=lambda mark: len(naming[mark]))
        body = naming[self._delimiter]
        self.names_images = bool(body)
        self._header_line, self._header = _header(starts[self._delimiter], body) if body else (0, [])
        self._width = len(self._header) or min((len(cells) for _, cells in body), default=0)
        columns = [[cells[at] for _, cells in body if at < len(cells)] for at in range(self._width)]
        titles = [_plain(title) for title in self._header] or [""] * self._width

        def likeness_to_files(at: int) -> tuple[bool, bool, int]:
            named = set(filter(is_image, columns[at]))
            with_suffix = any(suffix(cell) in IMAGE_SUFFIXES for cell in named)
            return with_suffix, bool(named and _FILE_HEADER.fullmatch(titles[at])), len(named)

        self._file = max(range(self._width), key=likeness_to_files, default=0)
        self._split = next((at for at in range(self._width) if _holds_splits(titles[at], columns[at])), None)
        rest = [at for at in range(self._width) if at not in (self._file, self._split)]
        if label_column:
            found = [at for at in rest if _plain(label_column) in (titles[at], str(at + 1))]
        else:
            found = [at for at in rest if titles[at] in ("label", "labels")]
            found = found or [at for at in rest if _LABEL_HEADER.fullmatch(titles[at])]
        self.declares_labels = bool(found)
        if not found and not label_column:
            found = [at for at in rest if any(columns[at]) and (titles[at] or not self._header)]
        self._label = found[0] if len(found) == 1 else None

    def rows(self) -> Iterator[Row]:
        if self._label is None:
            columns = some(self._header, 12) if self._header else f"the numbers 1 to {self._width}"
            raise InputError(
                f"{self.name} has no clear label column. Choose among {columns} with --label-column"
            )
        for line, cells in self._cells(self._delimiter):
            if line <= self._header_line or cells == self._header:
                continue
            if any(map(self._holds_rows, cells)):
                raise InputError(f"{self.name} has a quote before line {line} that is not closed. Remove it")
            if len(cells) > self._width:
                raise InputError(
                    f"line {line} of {self.name} has {len(cells)} cells, not {self._width}. "
                    f"Put quotes round a name that contains {self._delimiter!r}"
                )
            cells += [""] * (self._width - len(cells))
            split = "" if self._split is None else cells[self._split]
            yield Row(line, cells[self._file], _label(cells[self._label]), split)

    def _holds_rows(self, cell: str) -> bool:
        lines = cell.split("\n")[1:]
        return any(self._is_image(part.strip(' "')) for line in lines for part in line.split(self._delimiter))

    def _cells(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, without the blank cells at their ends."""
        reader = csv.reader(io.StringIO(self._text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [unicodedata.normalize("NFC", cell.strip()) for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield reader.line_num, cells
        except csv.Error as error:
            if delimiter == getattr(self, "_delimiter", None):
                raise InputError(f"line {reader.line_num} of {self.name} cannot be read: {error}") from None


def _header(rows: list[tuple[int, list[str]]], body: list[tuple[int, list[str]]]) -> tuple[int, list[str]]:
    """The line on which titles and header end, and the header if there is one."""
    values = {cell for _, cells in body for cell in cells if cell}
    end = 0
    header: list[str] = []
    for line, cells in itertools.takewhile(lambda row: row[0] < body[0][0], rows):
        is_known = any(_LABEL_HEADER.fullmatch(_plain(cell)) for cell in cells) and len(cells) > 1
        # A row whose file is missing must not pass for a header.
        if any(suffix(cell) in IMAGE_SUFFIXES or (cell in values and not is_known) for cell in cells):
            break
        if header and any(_LABEL_HEADER.fullmatch(_plain(cell)) for cell in header) and not is_known:
            break
        end, header = line, cells if len(cells) > 1 else header
    return end, header


def _holds_splits(title: str, cells: list[str]) -> bool:
    if title in ("set", "subset", "dataset"):  # These may also say where an image came from.
        return any(map(split_in, cells))
    return title in ("split", "partition")


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", title).casefold())


def _label(cell: str) -> str:
    """pandas and spreadsheets write 3 as 3.0 or 3,00."""
    whole = re.fullmatch(r"(-?\d+)[.,]0{1,2}", cell)
    return whole[1] if whole else " ".join(cell.split())
