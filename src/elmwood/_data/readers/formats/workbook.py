"""Excel and OpenDocument workbooks. A sheet goes on as CSV, to share the rules for titles."""

import csv
import datetime
import io
from dataclasses import replace

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers import names
from elmwood._data.readers.columns.numbers import LIKE_THOUSANDS
from elmwood._data.readers.formats.delimited import read_cells
from elmwood._data.readers.formats.dialect import Dialect
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Bytes, Sheet


def read_workbook(data: Bytes, layout: Layout, earlier: Reading | None) -> Sheet:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = _titles(book, layout.sheet)
        sheets = (book.get_sheet_by_name(title, load_merged_cells=False) for title in titles)
        filled = [sheet for sheet in sheets if sheet.height]
    except CalamineError as error:
        raise ValueError(f"it is a damaged or locked workbook ({error}).") from error
    if not filled:
        raise ValueError("it has no rows.")
    # The sheet of training, or else the first that is more than a cover or a legend.
    most = max(sheet.height * sheet.width for sheet in filled)
    usual = earlier.sheet if earlier else ""
    cells = min(filled, key=lambda s: (s.name != usual, 5 * s.height * s.width < most))
    text = io.StringIO()
    # Rows above the first cell are kept, so that line numbers are the sheet's.
    text.write("\n" * cells.start[0] if cells.start else "")
    csv.writer(text).writerows(map(_spelled, row) for row in cells.to_python())
    sheet, _ = read_cells(text.getvalue().encode(), Dialect(","), layout, earlier)
    if others := [other.name for other in filled if other is not cells]:
        note = f"Read the sheet {cells.name!r}, not {quoted(others)}. --sheet picks another."
        sheet.notes.insert(0, note)
    return replace(sheet, separator="", title=cells.name)


def _titles(book: CalamineWorkbook, asked: str | None) -> list[str]:
    if asked is not None:
        if not (found := names.match([asked], book.sheet_names)):
            raise ValueError(f"it has no sheet {asked!r}, only {quoted(book.sheet_names)}.")
        return [found[asked]]
    return [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _spelled(cell: object) -> object:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # Text cells may have decimal commas. 1.234 must not be read by their convention.
        return text + "0" if LIKE_THOUSANDS.fullmatch(text) else text
    return cell
