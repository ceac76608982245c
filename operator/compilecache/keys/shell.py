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
_ENDS_AT_ONCE = re.compile(r"""\$\([^()'"`\\#\n]*\)|\$\{[^{}()'"`\\\s;&|<>]*\}""")


class Launch(Struct):
    shell: list[str]  # Such as sh -c. Empty if there is none.
    commands: list[list[str]]  # Each begins with the operator before it, unless that only ends a command.


def launch_of(words: list[str]) -> Launch:
    end = 0
    for start in (number for number, word in enumerate(words) if number >= end and _SHELL.fullmatch(word)):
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
    """Splits a script into commands of words.

    One with an open quote stays one word, as does all from a here-document on.
    """
    if len(script) > _LONGEST_ARGUMENT:
        return [[script]]
    commands: list[list[str]] = [[]]
    position, has_document, previous = 0, False, ""
    nested_until = 0
    while token := _TOKEN.match(script, position):
        text, position = token[0], token.end()
        is_within_a_word = previous.startswith(")") and previous[-1] in ")\n"
        if text.startswith("#") and token.start() >= nested_until and not is_within_a_word:
            position = _end_of_line(script, token.start())
        elif token.lastgroup == "word":
            if token.start() >= nested_until:
                nested_until = _end_of_nesting(script, token.start(), position)
            commands[-1].append(_unquoted(text))
        elif text == "\n" and has_document:
            commands.append([script[position:]])
            position = len(script)
        elif text in ("\n", ";") and not (text == "\n" and commands[-1] in (["&&"], ["||"], ["|"])):
            commands.append([])
        elif token.lastgroup == "operator" and text != "\n":
            commands.append([text] if commands[-1] else [";", text])  # `a; >b` is not `a >b`.
            has_document |= text.lstrip("0123456789") == "<<"
        previous = text
    if position < len(script):
        return [[script]]
    return [command[1:] if command[:1] == ["exec"] else command for command in commands]


def _end_of_nesting(script: str, start: int, end: int) -> int:
    """Returns how far a substitution that begins in this word may reach, if we cannot be sure to split it right."""
    if all(_ENDS_AT_ONCE.match(script, opening.start()) for opening in _NESTS.finditer(script, start, end + 1)):
        return 0
    line_end = _end_of_line(script, end)
    line = script[start:line_end]
    is_closed = line.count("(") <= line.count(")") and line.count("{") <= line.count("}") and not line.count("`") % 2
    return line_end if is_closed else len(script)


def _end_of_line(script: str, position: int) -> int:
    return end if (end := script.find("\n", position)) >= 0 else len(script)


def _unquoted(word: str) -> str:
    word = word if "'" in word or "\\\\" in word else word.replace("\\\n", "")
    return "".join(shlex.split(word)) if _QUOTES.search(word) and not _EXPANDS.search(word) else word
