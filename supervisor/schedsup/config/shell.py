"""What can be told of a shell's command line without running it."""

import re

_TOKEN = re.compile(
    r"""#.*|&&|[<>|]&|[;&|()<>]"""
    r"""|(?:[^\s'"`\\;&|()<>]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+"|`[^`]*+`)++"""
)
_PLAIN_WORD = re.compile(r"\s*+([\w./+-]++)(?=\s++[^\s(]|\s*+$|[;&|])")
# The words of POSIX and of bash that start a command, and need no program of their name.
_BUILT_IN = re.compile(
    r"\.|alias|builtin|case|cd|command|declare|echo|eval|exec|exit|export|false|for|function|hash"
    r"|if|kill|let|printf|pushd|pwd|read|readonly|set|shopt|source|test|time|trap|true|type"
    r"|typeset|ulimit|umask|unset|until|wait|while"
)
_SYNTAX = re.compile(r"[({!:]|\[\[?\s|[A-Za-z_]\w*+=")


def ends_in_background(command: str) -> bool:
    """Whether the last thing on a line, but for a comment, is the operator `&`."""
    if "&" not in command:
        return False
    return [token for token in _TOKEN.findall(command) if token[0] != "#"][-1:] == ["&"]


def first_program(command: str) -> str | None:
    """The program that a command line starts with, if it is written out plainly."""
    word = _PLAIN_WORD.match(command)
    return word[1] if word and not _BUILT_IN.fullmatch(word[1]) else None


def starts_with_syntax(command: str) -> bool:
    """Whether it starts with something of the shell's own, such as `cd`, `(` or `NAME=`."""
    word = _PLAIN_WORD.match(command)
    return bool(_BUILT_IN.fullmatch(word[1]) if word else _SYNTAX.match(command))
