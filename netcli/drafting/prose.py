"""Whether a column of text is prose, and if so whether it is English."""

import re
from typing import Literal

from netcli.drafting.roles import is_unspaced
from netcli.drafting.sampling import ColumnSample
from netcli.drafting.thinning import evenly
from netcli.features.tokens import WORD

_TEXTS_WEIGHED = 500
_FEWEST_WORDS = 4  # In a text, on average.
_MOST_CAPITALISED = 0.6  # Of the words. Names and addresses have more.
_MOST_WITH_DIGITS = 0.25  # Of the words. Logs and codes have more.
_ENGLISH_SHARE, _FOREIGN_SHARE = 0.1, 0.06
# The words that hold sentences together. Tags, names and codes have next to none.
_ENGLISH = """
    a about after all an and are as at be been but by can could did do does for from had has have
    he her his how i i'm if in is it it's me my no not of on or our please she so than that the
    their there they this to very was we were what when where which who why will with would you your
"""
# Their like in languages that are written in Latin letters, where they are no English word.
_FOREIGN = """
    aber ada ang att auch auf av avec bir bu che com como con dan dans das dat de dei del della dem
    den der des det di dit du ein eine el ella en er es est esta este et ett fue für het ich ik ikke
    il ini inte ist itu ja jag je jeg jest ke kwa la las le les los mais mein meine mi mga mit muy
    na nad ne nicht nie niet ng og och oli ovat para pas per por pour que qui saya se sehr sich sono
    su sur tidak uma un una und une untuk van ve voor vous yang za ze zu
"""


def language_of(column: ColumnSample) -> Literal["english", "other"] | None:
    """None if it is not prose. Text with a good share of another language is not English."""
    if is_unspaced(column):
        return "other"
    texts = column.distinct[evenly(column.distinct, _TEXTS_WEIGHED)]
    words = [word for text in texts for word in re.findall(WORD, text)]
    if (
        len(words) < _FEWEST_WORDS * len(texts)
        or sum(map(str.istitle, words)) > _MOST_CAPITALISED * len(words)
        or sum(bool(re.search(r"\d", word)) for word in words) > _MOST_WITH_DIGITS * len(words)
    ):
        return None
    english, foreign, words = set(_ENGLISH.split()), set(_FOREIGN.split()), [*map(str.lower, words)]
    if sum(word in foreign or _is_accented(word) for word in words) > _FOREIGN_SHARE * len(words):
        return "other"
    return (
        "english" if sum(word in english for word in words) > _ENGLISH_SHARE * len(words) else None
    )


def _is_accented(word: str) -> bool:
    """Whether it has a letter that English lacks, as every word of another script does."""
    return any(letter.isalpha() and not letter.isascii() for letter in word)
