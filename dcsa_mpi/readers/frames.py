"""Reads Parquet files and Excel workbooks, through pandas."""

import io
import warnings
from typing import TYPE_CHECKING

from ..config import limits
from ..errors import InputError
from .text import get_format_suffix, read_bytes, read_text

if TYPE_CHECKING:
    import pandas as pd

PARQUET_SUFFIXES, WORKBOOK_SUFFIXES = (".parquet", ".pq"), (".xlsx", ".xlsm")


def read_frames(path: str, max_bytes: int) -> dict[str, pd.DataFrame]:
    """Return the unconverted cells of each sheet by its title, or the one table of a Parquet file."""
    import pandas as pd

    suffix, content = get_format_suffix(path), io.BytesIO(read_bytes(path, max_bytes))
    try:
        if suffix in PARQUET_SUFFIXES:
            return {"": pd.read_parquet(content)}
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
            return pd.read_excel(content, sheet_name=None, header=None, dtype=object, na_filter=False)
    except MemoryError:
        raise
    except Exception as error:  # the libraries raise many types for a corrupt file
        raise InputError(f"{path} is not a valid {suffix} file ({error})") from None


def read_delimited_text(path: str) -> str:
    """Return the text of a file, or the first sheet of an Excel or Parquet file as CSV."""
    if (suffix := get_format_suffix(path)) not in PARQUET_SUFFIXES + WORKBOOK_SUFFIXES:
        return read_text(path)
    import pandas as pd

    frame = next(iter(read_frames(path, limits.TEXT_FILE_BYTES).values()))
    return frame.to_csv(header=suffix in PARQUET_SUFFIXES, index=not isinstance(frame.index, pd.RangeIndex))
