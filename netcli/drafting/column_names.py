"""What a column's name suggests about it. Every word list for names is here."""

import re

from netcli.data.names import name_words

_CODES = "id|key|code|zip|postcode"
_ID_SUFFIXES = "[a-z]?id|[gu]uid|identifier|key|serial|mrn|e?mail|#|no|nr|num|number|code|name"
_ROW_NUMBERS = r"(?i)#|no?\.?|nr|idx|index|row.*|unnamed.*|__index.*"
_CLASSES = (
    "class|label|category|type|kind|code|id|group|cluster|state|status|rating|stars?|grade|level"
    "|stage|severity|quality|rank|tier"
)
_SUBJECTS = (
    "subj(ect)?|pat(ient)?|person|participant|individual|respondent|volunteer|donor|child|family"
    "|household|cust(omer)?|client|user|member|account|borrower|visitor|student|pupil|employee"
    "|worker|player|athlete|driver|speaker|writer|author|animal|mouse|rat|cow|chick|machine|engine"
    "|device|sensor|unit|vehicle|turbine|battery|firm|company|entity"
)
_CATEGORIES = (
    "zip(code)?|post(code|al)|region|state|country|county|city|town|district|area|zone|type|kind"
    "|category|class|segment|status|level|grade|product|brand|model|department|channel|age"
)
_PERIODS = "year|yr|quarter|month|week|day"
_INSTANTS = "date|period|time(stamp|step)?|t"
_CYCLES = "season|mnth|weekday|hour|hr|minute"
_CLOCKS = "(time(stamp)?|elapsed( time)?)( (m?s|sec(ond)?s?|min(ute)?s?|h|hours))?"
_COUNTER_SUFFIXES = ("no", "nr", "num", "number", "index", "idx", "id", "#")
_ORIGINS = "birth.*|born|[dy]ob|bday|built|founded|age|vintage"


def _any_match(pattern: str, words: list[str]) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)


def suggests_code(name: str) -> bool:
    """Tell whether integers under this name are category codes, as in store_id or zip."""
    return _any_match(_CODES, name_words(name)[-1:])


def suggests_id(name: str) -> bool:
    """Tell whether a name ends like an identifier's, as in ward_id, serial or case_no."""
    return _any_match(f".*id|{_ID_SUFFIXES}", name_words(name)[-1:])


def suggests_row_number(name: str) -> bool:
    """Tell whether a name is one that programs give to a row index."""
    return bool(re.fullmatch(_ROW_NUMBERS, name))


def suggests_classes(name: str) -> bool:
    """Tell whether a target of this name holds classes or ratings, as in label or grade."""
    return _any_match(_CLASSES, name_words(name))


def suggests_subject(name: str) -> bool:
    """Tell whether a name is like patient, PatientID or userid, but not num_patient."""
    words = name_words(name)
    if words in (["id"], ["pid"], ["uid"]):
        return True
    while _any_match(_ID_SUFFIXES, words[-1:]):
        words.pop()
    if words[:1] == ["id"]:
        del words[0]
    is_count = _any_match("n|no|num|number", words[:1])
    return not is_count and _any_match(f"({_SUBJECTS})(id)?", words[-1:])


def suggests_category(name: str) -> bool:
    """Tell whether a name is that of a category which new rows will share, such as region."""
    return _any_match(_CATEGORIES, name_words(name))


def suggests_calendar(name: str) -> bool:
    """Tell whether a name mentions a time or any part of a date."""
    return _any_match(f"({_PERIODS}|{_INSTANTS}|{_CYCLES})s?", name_words(name))


def suggests_duration(name: str) -> bool:
    """Tell whether a name mentions a unit of time or an age, which may rise by 1 in each row."""
    return _any_match(f"({_PERIODS}|hour|time|age)s?", name_words(name))


def suggests_year(name: str) -> bool:
    """Tell whether a name ends in year, as model_year does."""
    return _any_match("year|yr", name_words(name)[-1:])


def suggests_period(name: str) -> bool:
    """Tell whether a name numbers periods, as week_no does. A delivery_time is a duration."""
    words = [word for word in name_words(name) if word not in _COUNTER_SUFFIXES]
    is_duration = len(words) > 1 and words[-1] == "time"
    return not is_duration and _any_match(f"{_PERIODS}|{_INSTANTS}|ts|yyyymm", words[-1:])


def suggests_clock(name: str) -> bool:
    """Tell whether a name is that of a running clock, such as timestamp or Time (s)."""
    words = [word for word in name_words(name) if word not in _COUNTER_SUFFIXES]
    return bool(re.fullmatch(_CLOCKS, " ".join(words)))


def suggests_origin(name: str) -> bool:
    """Tell whether a date of this name is an attribute, such as birth_date or YearBuilt."""
    return _any_match(_ORIGINS, name_words(name))
