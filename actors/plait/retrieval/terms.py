"""The words by which text is indexed and found."""

import re
import unicodedata

_MAX_TERMS = 256
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff"))
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_COMMON = (
    "a an and are as at be by can could d did do does for from had has have how i if in is it "
    "its ll m me my of on or our please re s should so t that the their there this to ve was we "
    "were what when where which who why will with would you your"
)
_STOP_WORDS = frozenset(_COMMON.split())


def searchable(text: str) -> str:
    """`text` in one spelling, whatever its case, ligatures and invisible characters."""
    folded = unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).casefold()
    return _UNSPACED.sub(_pairs, folded)


def match_expression(query: str) -> str:
    """An FTS5 query for any of the words in `query`. Each is quoted, so none is read as syntax."""
    letters = (c if unicodedata.category(c)[0] in "LNM" else " " for c in searchable(query))
    words = list(dict.fromkeys("".join(letters).split()))
    telling = [word for word in words if word not in _STOP_WORDS] or words
    return " OR ".join(f'"{word}"' for word in telling[:_MAX_TERMS])


def _pairs(match: re.Match[str]) -> str:
    """Chinese, Japanese and Korean do not space their words, so pairs of characters stand in."""
    run = match[0]
    return f" {' '.join(run[i : i + 2] for i in range(max(len(run) - 1, 1)))} "
