"""The words by which text is indexed and found."""

import re
import unicodedata
from itertools import pairwise

_MAX_TERMS = 256
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff"))
# Marks that writers may leave out: Hebrew's and Arabic's vowels, and selectors of a glyph.
_OPTIONAL = re.compile(
    "[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"  # Tai scripts, Balinese, Javanese
    "\u3005\u3040-\u30ff\u3400-\u9fff\ua000-\ua48f\uac00-\ud7af\U00020000-\U000323af]+"
)
_COMMON = (
    "a an and are as at be by can could d did do does for from had has have how i if in is it "
    "its ll m me my of on or our please re s should so t that the their there this to ve was we "
    "were what when where which who why will with would you your"
)
_STOP_WORDS = frozenset(_COMMON.split())


def searchable(text: str) -> str:
    """`text` in one spelling, whatever its case, ligatures and invisible characters."""
    return _UNSPACED.sub(lambda run: _pairs(run[0], singly=True), _folded(text))


def match_expression(query: str) -> str:
    """An FTS5 query for any of the words in `query`. Each is quoted, so none is read as syntax."""
    letters = "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in _folded(query))
    words = list(dict.fromkeys(_UNSPACED.sub(lambda run: _pairs(run[0]), letters).split()))
    telling = [word for word in words if word not in _STOP_WORDS] or words
    return " OR ".join(f'"{word}"' for word in telling[:_MAX_TERMS])


def _folded(text: str) -> str:
    return _OPTIONAL.sub("", unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).casefold())


def _pairs(run: str, *, singly: bool = False) -> str:
    """Where words are not spaced, pairs of letters stand in, each letter with its marks.

    The index holds them `singly` too, for a query that is a word of one letter.
    """
    letters: list[str] = []
    for character in run:
        if letters and unicodedata.category(character)[0] == "M":
            letters[-1] += character
        else:
            letters.append(character)
    pairs = [first + second for first, second in pairwise(letters)]
    return f" {' '.join(pairs + letters if singly else pairs or letters)} "
