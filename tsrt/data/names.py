"""What the name of a column, or of a file, says."""

import re
from collections.abc import Hashable

ID_NAMES = {"id", "itemid", "uniqueid", "series", "seriesid", "ticker", "symbol", "sku"}
LABEL_NAMES = ("label", "class")
CLASS_NAMES = (*LABEL_NAMES, "target")  # the last may also name a series' values
CASES_FILE = re.compile(r"((?i:\.ts)|_(TRAIN|TEST)\.(tsv|txt))(\.gz)?$")
_ID_WORDS = {"id", "code", "key", "nbr", "sku", "zip", "fips"}


def words_of(name: Hashable) -> list[str]:
    """The words of a column's name: MapDate and map_date give map, date."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())


def bare(name: Hashable) -> str:
    """A column's name without case, punctuation or a bracketed unit."""
    return "".join(words_of(re.sub(r"(?<=.)[(\[].*[)\]]", "", str(name))))


def is_id_name(name: Hashable) -> bool:
    return bare(name) in ID_NAMES or bool(_ID_WORDS.intersection(words_of(name)[-1:]))
