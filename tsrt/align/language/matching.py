"""Finding the fact that free text is about.

Every word must be accounted for, as part of a metric's term, a channel's name or a word that cannot
change the meaning. So "the mean of the first week" matches nothing, rather than the mean.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from tsrt.align.language.aliases import ALIASES, RESPELLINGS
from tsrt.align.language.questions import Question
from tsrt.align.metrics import METRICS, Channels, Fact, Metric

Token = str | int  # a word or a mark, or a channel's index

PLACEHOLDER = re.compile(r"<ts>\s*(?:</ts>|<ts/>)")
_TOKEN = re.compile(r"\w+(?:-\w+)*|\S")
_FILLER = frozenset(
    """what whats the a an of for between across this these it its there is are was be has have
    had does series data signal sequence value values channels overall whole entire about around
    approximately roughly equals please my our dataset column observed recorded approx nearly
    exactly being having shows showing exhibits displays reach reaches reaching reached hits occur
    occurs occurring also given ~ ? . , : ! ' " ` * = \u2248""".split()  # noqa: SIM905
)
# These are harmless only at the start: "the maximum work" is not the maximum.
_OPENING = re.compile(
    r"^\W*(?:(?:hi|hello|hey|ok|so)\W+)?"
    r"(?:please |(?:can|could|do) you |i (?:want|need|would like) to )*"
    r"(?:(?:give|tell|show)(?: me)?|find|compute|calculate|estimate|determine|state|report|know"
    r"|work out|i need|what would|get|identify|provide|return)\b",
    re.I,
)
_FORMAT = re.compile(
    r"\b(?:(?:answer|reply|respond) (?:with|in|as) (?:just |only )?(?:a|one|the) (?:single )?"
    r"(?:number|value|word|name)(?: only)?|just the number|number only|thanks|thank you|"
    r"(?:round(?:ed)? (?:it |your answer )?)?to \w+ decimal(?:s| places?))\b",
    re.I,
)
# It wants a yes or a no, or a word explained.
_NOT_A_VALUE = re.compile(r"\W*(?:is|are|was|does|has|have|what does|what is an?)\b", re.I)
_OF_A_WORD = re.compile(r" (?:of|for) [\w-]+\W*$")
_JOINERS = ("and", "or", "with", "vs", "versus")
_SLOT = "{}"


def match_question(series: Channels, text: str, topic: tuple[int, ...] = ()) -> Question | None:
    """The known question that `text` asks, or None unless that is certain."""
    words = _FORMAT.sub(" ", PLACEHOLDER.sub(" ", text))
    if _NOT_A_VALUE.match(words):
        return None
    fact = match_fact(series, _OPENING.sub("", words), whole_questions=True, topic=topic)
    return None if fact is None else Question(text, fact)


def lacks_channels(series: Channels, text: str) -> bool:
    """Whether it asks for a known metric, and names none of the several channels it could mean."""
    if len(series.names) == 1 or named_channels(text, series.names) or match_question(series, text):
        return False
    readings = text, _OF_A_WORD.sub("", text)
    return any(match_question(series, x, topic) for x in readings for topic in [(0,), (0, 1)])


def match_fact(
    series: Channels, text: str, *, whole_questions: bool = False, topic: tuple[int, ...] = ()
) -> Fact | None:
    """`topic` holds the channels that are meant if the text names none."""
    readings = [_tokens(text, series.names)]
    if len(series.names) == 1:  # its name may be a word of the question, as "mean" is
        readings.append(_tokens(text, ()))
    known = _signatures(whole_questions)
    facts = {fact for tokens in readings for fact in _facts(series, tokens, known, topic)}
    return facts.pop() if len(facts) == 1 else None


def find_names(text: str, names: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """The start, end and channel of each name in `text`. The longest name wins."""
    patterns = []
    for index in sorted(range(len(names)), key=lambda index: -len(names[index])):
        name = names[index]
        if name.lower() not in text.lower():
            continue
        # A name that is also a common word, or differs from another only by case, keeps its case.
        unique = sum(other.lower() == name.lower() for other in names) == 1
        case = "i" if unique and name.lower() not in _vocabulary() else ""
        prefix = "(?i:(?:channel|column) )" + "?" * any(map(str.isalpha, name))
        patterns.append(rf"(?P<n{index}>{prefix}(?{case}:{re.escape(name)}))")
    if patterns:
        for found in re.finditer(rf"(?<![\w-])(?:{'|'.join(patterns)})(?![\w-])", text):
            yield found.start(), found.end(), int(str(found.lastgroup)[1:])


def named_channels(text: str, names: Sequence[str]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(channel for _, _, channel in find_names(text, names)))


def _tokens(text: str, names: Sequence[str]) -> list[Token]:
    tokens: list[Token] = []
    done = 0
    for start, end, channel in find_names(text, names):
        tokens += [*_words(text[done:start]), channel]
        done = end
    return tokens + _words(text[done:])


def _words(text: str) -> list[Token]:
    text = text.lower()
    for pattern, spelling in RESPELLINGS:
        text = pattern.sub(spelling, text)
    return _TOKEN.findall(text)


def _signature(tokens: Sequence[Token], directed: bool) -> tuple[str, ...]:
    """The words that carry meaning. A directed metric keeps its channels' places among them."""
    words = []
    for index, token in enumerate(tokens):
        if isinstance(token, int):
            words += [_SLOT] * directed
        elif token not in _FILLER and not _joins_channels(tokens, index):
            words.append(token)
    return tuple(words)


def _joins_channels(tokens: Sequence[Token], index: int) -> bool:
    beside = [*tokens[index - 1 : index], *tokens[index + 1 : index + 2]]
    if tokens[index] == "in":
        return isinstance(tokens[min(index + 1, len(tokens) - 1)], int)
    return tokens[index] in _JOINERS and [type(token) for token in beside] == [int, int]


Signatures = dict[tuple[str, ...], tuple[Metric, bool]]  # with whether B is named before A


@cache
def _signatures(whole_questions: bool) -> Signatures:
    known: Signatures = {}
    for metric in METRICS.values():
        for wording in _terms(metric) + metric.asks * whole_questions:
            tokens = _tokens(wording, ("{a}", "{b}"))
            meaning = metric, metric.directed and tokens.index(1) < tokens.index(0)
            if known.setdefault(_signature(tokens, metric.directed), meaning) != meaning:
                raise ValueError(f"{wording!r} reads as two metrics.")
    return known


def _terms(metric: Metric) -> tuple[str, ...]:
    return metric.terms + tuple(filter(None, ALIASES.get(metric.key, "").split("|")))


@cache
def _vocabulary() -> frozenset[str]:
    wordings = (text for metric in METRICS.values() for text in _terms(metric) + metric.asks)
    return _FILLER.union(_TOKEN.findall(" ".join(wordings).lower()))


def _facts(
    series: Channels, tokens: list[Token], known: Signatures, topic: tuple[int, ...]
) -> Iterator[Fact]:
    named = tuple(token for token in tokens if isinstance(token, int))
    width = len(series.names)
    if len(set(named)) < len(named):
        return
    for directed in (False, True):
        metric, backwards = known.get(_signature(tokens, directed), (None, False))
        if metric is None or metric.directed != directed:
            continue
        channels = named or (tuple(range(width)) if width == metric.arity else topic)
        if len(channels) == metric.arity and (metric.arity or width > 1):
            yield Fact(series, metric, channels[::-1] if backwards else channels)
