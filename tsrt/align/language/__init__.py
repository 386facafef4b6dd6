"""Series, questions and captions to learn from, their rewards, and checks of what text states."""

from tsrt.align.language.benchmark import Item, evaluation_set
from tsrt.align.language.captions import CAPTION_PROMPT, Caption, balanced, draw_caption
from tsrt.align.language.checks import Check, check_caption, check_reply
from tsrt.align.language.matching import match_question
from tsrt.align.language.questions import Question, draw_questions
from tsrt.align.language.synthesis import synthetic
from tsrt.align.language.windows import Windows, sources

__all__ = [
    "CAPTION_PROMPT",
    "Caption",
    "Check",
    "Item",
    "Question",
    "Windows",
    "balanced",
    "check_caption",
    "check_reply",
    "draw_caption",
    "draw_questions",
    "evaluation_set",
    "match_question",
    "sources",
    "synthetic",
]
