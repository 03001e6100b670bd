"""Recognising secrets, such as passwords and API keys, so that no file and no logger gets them."""

import functools
import itertools
import re
from collections.abc import Sequence

from rollscope.errors import RollscopeError

HIDDEN = "(hidden)"

_PASSWORD_WORDS = {"password", "passwords", "passwd", "passphrase", "passcode", "pwd"}
_SECRET_WORDS = {"secret", "secrets", "credential", "credentials", "authorization", "auth", "bearer", "cookie"}
# "key", "keys" and "tokens" are secrets only after one of these, or after one of the words above.
_KINDS_OF_KEY = {"api", "access", "private", "license", "licence", "account", "app", "ssh", "signing", "encryption"}
# A language model's special tokens are no secrets.
_KINDS_OF_TEXT_TOKEN = {"pad", "bos", "eos", "unk", "sep", "cls", "mask", "start", "stop", "end", "blank"}
# A name that ends in one of these, such as `token_file`, says where a secret is or what kind it is.
_ABOUT_A_SECRET = {"file", "path", "dir", "name", "env", "var", "type", "mode", "method", "url", "ids"}

_URL_PASSWORD = re.compile(r"(://[^\s:/@]*+:)[^\s/]+(?=@)")
_BEARER = re.compile(r"(\bBearer +)[\w.~+/=-]{8,}")
# As in `?token=abc`, `Password=abc;`, `"api_key": "abc"` and `--secret abc`.
_NAMED_VALUE = re.compile(
    r"""
    (?<![\w-]) (?P<name> [\w-]++ )
    (?P<sign> \ *+=\ *+ | ["']\ *+:\ *+ | ["'],\ *+ | \ ++ )
    (?= (?P<value> "[^"]*+" | '[^']*+' | [^\s&;,"')]++ ) )
    """,
    re.VERBOSE,
)


def _words(name: str) -> list[str]:
    """Split a name into lowercase words. It may be written as `api_key`, `X-Api-Key` or `apiKey`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[a-z]+", spaced.lower())


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Say whether text under this key, argument or flag is a secret."""
    words = _words(name)
    if not words or words[-1] in _ABOUT_A_SECRET:
        return False
    return any(_is_secret_word(word, previous) for previous, word in itertools.pairwise(["", *words]))


def _is_secret_word(word: str, previous: str) -> bool:
    """Say whether one word of a name makes it a secret's name, given the word before it."""
    if word in _PASSWORD_WORDS or word in _SECRET_WORDS or word.endswith(("password", "secret")):
        return True
    if word.endswith("token"):
        return previous not in _KINDS_OF_TEXT_TOKEN
    for suffix in ("key", "keys", "tokens"):
        if word.endswith(suffix):
            # The qualifier is joined to it in `apikey`, and is the previous word in `api_key`.
            qualifier = word.removesuffix(suffix) or previous
            return qualifier in _KINDS_OF_KEY or qualifier in _SECRET_WORDS
    return False


def is_password_name(name: str) -> bool:
    """Say whether even a number under this name is a secret."""
    words = _words(name)
    return bool(words) and words[-1] in _PASSWORD_WORDS


def follows_secret_flag(items: Sequence[object], index: int) -> bool:
    """Say whether `items[index]` is the value of a flag such as `--password`, if `items` is a command line."""
    if index == 0:
        return False
    flag = items[index - 1]
    return isinstance(flag, str) and flag.startswith("-") and "=" not in flag and is_secret_name(flag)


def error_text(error: BaseException) -> str:
    """Return an error's message and notes with secrets hidden, after its type unless it is one of rollscope's own."""
    message = str(error) if isinstance(error, RollscopeError) else f"{type(error).__name__}: {error}"
    return mask_secrets("\n".join([message, *getattr(error, "__notes__", ())]))


def mask_secrets(text: str) -> str:
    """Return text with the secrets inside it hidden, such as the password of a URL. Most text comes back as it is."""
    text = _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)
    text = _BEARER.sub(rf"\1{HIDDEN}", text)
    # From the end, so that a replacement does not shift the matches that are still to come.
    for match in reversed(list(_NAMED_VALUE.finditer(text))):
        is_assigned = "=" in match["sign"] or ":" in match["sign"]
        is_flag = match["name"].startswith("-")
        # The match for a bare value stops before a closing bracket.
        is_hidden = match["value"].startswith(HIDDEN.removesuffix(")"))
        if (is_assigned or is_flag) and not is_hidden and is_secret_name(match["name"]):
            text = text[: match.start("value")] + HIDDEN + text[match.end("value") :]
    return text
