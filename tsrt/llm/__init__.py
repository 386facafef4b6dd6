"""Many short answers to long prompts, from a local language model or an OpenAI-compatible URL."""

from os import PathLike

from tsrt.llm.chat import Chat
from tsrt.llm.constraints import Choice, Constraint, Number, Numbers
from tsrt.llm.interface import LLM, Prompt, Samples
from tsrt.llm.loading import load_pretrained
from tsrt.llm.local import LocalLLM
from tsrt.llm.remote import RemoteLLM
from tsrt.llm.transport import ServerError

__all__ = [
    "LLM",
    "Chat",
    "Choice",
    "Constraint",
    "LocalLLM",
    "Number",
    "Numbers",
    "Prompt",
    "RemoteLLM",
    "Samples",
    "ServerError",
    "load",
    "load_pretrained",
]


def load(name: str | PathLike[str], device: str = "auto", precision: str = "auto") -> LLM:
    """The model at a hub name, a folder or a URL. A URL's server picks device and precision."""
    if isinstance(name, str) and "://" in name:
        return RemoteLLM(name)
    return LocalLLM.from_pretrained(name, device, precision)
