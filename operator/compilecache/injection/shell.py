"""Splits a container's command into simple commands, as a shell would. shlex loses quotes and ends words at a #."""

import re
import shlex

from msgspec import Struct

_SHELL = re.compile(r"(.*/)?(ba|da|a|z|k)?sh")
_WORD = r"""(?:\$\(\w+\)|'[^']*'|"(?:\\.|[^"\\])*+"|\\.|[^\s'"\\;&|<>()])++"""
# After $(...), a space decides whether the word goes on.
_OPERATOR = r"\n|;+|(?:\d++(?=[<>]))?[&|<>]+|\(|\)(?:\\\n)*[^\S\n]?"
_TOKEN = re.compile(rf"(?P<space>[^\S\n]|\\\n)|(?P<operator>{_OPERATOR})|(?P<word>{_WORD})", re.S)
_LONGEST_ARGUMENT = 128 << 10  # Linux starts no program with a longer one.
_QUOTES = re.compile(r"""['"\\]""")
_EXPANDS = re.compile(r"[$`*?\[{~#]|\\\n")  # Then its quotes decide what it means.
_NESTS = re.compile(r"\$[({]|`")  # Inside these, a # may be text.
_ENDS_AT_ONCE = re.compile(r"""\$\([^()'"`\\#\n]*\)|\$\{[^{}'"`\\\s]*\}""")


class Launch(Struct):
    shell: list[str]  # Such as sh -c. Empty if there is none.
    commands: list[list[str]]  # Each begins with the operator before it, unless that only ends a command.


def launch_of(words: list[str]) -> Launch:
    for start in (number for number, word in enumerate(words) if _SHELL.fullmatch(word)):
        end = start + 1
        while end < len(words) and (words[end].startswith("-") or re.fullmatch(r"-\w*o", words[end - 1])):
            end += 1
        options = words[start + 1 : end]
        if end < len(words) and any(re.fullmatch(r"-\w*c\w*", option) for option in options):
            # A login shell may set variables, and so is more than a wrapper.
            login = ["login"] if any(re.fullmatch(r"-\w*l\w*|--login", option) for option in options) else []
            commands = [words[:start] + login, *_split(words[end]), words[end + 1 :]]
            return Launch(words[start:end], [command for command in commands if command])
    return Launch([], [words])


def _split(script: str) -> list[list[str]]:
    """A script with an open quote stays one word, in which everything counts. So does all from a here-document on."""
    if len(script) > _LONGEST_ARGUMENT:
        return [[script]]
    commands: list[list[str]] = [[]]
    position, is_nested, has_document = 0, False, False
    while token := _TOKEN.match(script, position):
        text, position = token[0], token.end()
        is_nested &= text != "\n"
        if text.startswith("#") and not is_nested:
            position = end if (end := script.find("\n", token.start())) >= 0 else len(script)
        elif token.lastgroup == "word":
            openings = _NESTS.finditer(script, token.start(), position + 1)
            is_nested |= any(not _ENDS_AT_ONCE.match(script, opening.start()) for opening in openings)
            commands[-1].append(_unquoted(text))
        elif text == "\n" and has_document:
            commands.append([script[position:]])
            position = len(script)
        elif token.lastgroup == "operator" and not (text == "\n" and commands[-1] in (["&&"], ["||"], ["|"])):
            commands.append([] if text in ("\n", ";") else [text])
            has_document |= text.lstrip("0123456789") == "<<"
    if position < len(script):
        return [[script]]
    return [command[1:] if command[:1] == ["exec"] else command for command in commands]


def _unquoted(word: str) -> str:
    word = word if "'" in word or "\\\\" in word else word.replace("\\\n", "")
    return "".join(shlex.split(word)) if _QUOTES.search(word) and not _EXPANDS.search(word) else word
