"""Finds the programs and scripts that a command line starts, without running it."""

# ruff: noqa: PTH111, PTH118, PTH119 (there can be 100,000 commands, and pathlib is slow)
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from schedsup_actors.model.jobs import Command, Place, Python

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish", ".", "source")

_MAIN = "__main__.py"
_TOKEN = re.compile(
    r"\#.*|\d*[<>]+[&|]?|\$\(|[;&|()`\n]"  # a comment, a redirection, a separator, or a word
    r"""|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$(?!\()|[^\s;&|()<>`'"\\$])+"""
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_DURATION = re.compile(r"[\d.]+[smhd]?")
_SEPARATORS = frozenset((*";&|()`\n", "$("))
_KEYWORDS = frozenset(("!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do"))


class _Syntax(NamedTuple):
    """What stands between a program and the command or script that it is given."""

    valued: tuple[str, ...] = ()  # options that take the next word
    inline: tuple[str, ...] = ()  # options that give the code itself
    verbs: tuple[str, ...] = ()  # subcommands


_RUN = _Syntax(
    ("-p", "--python", "--with", "--project", "--extra", "--group", "--env-file", "-n", "--name"),
    verbs=("run", "exec"),
)
_WRAPPERS = {
    **dict.fromkeys(("exec", "command", "nohup", "setsid", "time", "chronic", "npx"), _Syntax()),
    **dict.fromkeys(("nice", "ionice", "stdbuf", "xargs", "busybox"), _Syntax(("-I",))),
    **dict.fromkeys(("uv", "poetry", "pipenv", "pdm", "conda", "bundle"), _RUN),
    **dict.fromkeys(("env", "sudo", "doas"), _Syntax(("-u", "-g"))),
    "timeout": _Syntax(("-s", "--signal")),
    "flock": _Syntax(),
}
_JAVASCRIPT = _Syntax(
    ("-r", "--require", "--import", "--loader"), ("-e", "-p", "--eval", "--print"), ("run",)
)
_INTERPRETERS = {
    **dict.fromkeys(SHELLS, _Syntax(("-o", "-O", "-eo", "-euo", "-euxo"))),
    **dict.fromkeys(("python", "pypy", "py"), _Syntax(("-W", "-X"), ("-c",))),
    **dict.fromkeys(("node", "nodejs", "deno", "bun", "tsx", "ts-node"), _JAVASCRIPT),
    **dict.fromkeys(("ruby", "perl", "lua", "Rscript", "julia"), _Syntax(("-I", "-r"), ("-e",))),
    "php": _Syntax(("-d", "-c"), ("-r",)),
    "pwsh": _Syntax(inline=("-c", "-Command")),
    "java": _Syntax(("-cp", "-classpath")),
}
# Their script is the value of an option.
_TAKE_A_FILE = ("awk", "gawk", "sed", "make", "jq")


class Start(NamedTuple):
    """A program that is started, or a script that is given to one."""

    name: str
    folder: str  # where it starts
    files: tuple[str, ...]  # where it is looked for; these need not exist
    interpreter: str | None = None  # of a script
    passes_on: bool = False  # it only starts what is listed after it


def starts(command: Command, place: Place) -> list[Start]:
    """Each is found by its usual syntax, so one whose name is computed at run time is missed."""
    reader = _Reader(place.cwd, _variables(place))
    if isinstance(command.command, str):
        reader.read_line(command.command)
    else:
        reader.read_words(command.command)
    return reader.found


def module_files(function: Python) -> Iterator[str]:
    """The files that importing its module could run, in the folders that the config adds."""
    for folder in function.path:
        yield from _module_files(folder, function.target.partition(":")[0])


def _module_files(folder: str, module: str) -> Iterator[str]:
    for part in module.split("."):
        folder = os.path.join(folder, part)
        yield os.path.join(folder, "__init__.py")
    yield f"{folder}.py"


@lru_cache(maxsize=256)
def _variables(place: Place) -> Mapping[str, str]:
    return {**os.environ, "PWD": place.cwd, **dict(place.env)}


@lru_cache(maxsize=4096)
def _on_path(name: str, path: str, folder: str) -> tuple[str, ...]:
    """Up to the one that is found, since a new file earlier on the PATH would take its place."""
    files = []
    for entry in path.split(os.pathsep):
        files.append(os.path.normpath(os.path.join(folder, entry, name)))
        if os.access(files[-1], os.X_OK):
            break
    return tuple(files)


class _Reader:
    def __init__(self, folder: str, variables: Mapping[str, str]) -> None:
        self.found: list[Start] = []
        self._folder = folder
        self._variables = variables

    def read_line(self, line: str) -> None:
        words: list[str] = []
        tokens = iter(_TOKEN.findall(line.replace("\\\n", "")))
        for token in tokens:
            if token in _SEPARATORS:
                self.read_words(words)
                words = []
            elif (operator := token.lstrip("0123456789")[:1]) in ("<", ">"):
                target = self._word(next(tokens, ""))
                if operator == "<" and len(words) == 1 and words[0] in _INTERPRETERS:
                    words.append(target)
            elif not token.startswith("#") and (words or token not in _KEYWORDS):
                words.append(self._word(token))
        self.read_words(words)

    def _word(self, token: str) -> str:
        if token.isalnum():
            return token
        if not token.startswith("'"):
            for modern, old in _SUBSTITUTION.findall(token):
                self.read_line(modern or old)
            token = _VARIABLE.sub(lambda m: self._variables.get(m[1] or m[2], m[0]), token)
        if token.startswith("~/"):
            token = self._variables.get("HOME", os.path.expanduser("~")) + token[1:]
        return _QUOTED.sub(lambda match: match[1] or match[2] or match[3] or "", token)

    def read_words(self, words: Sequence[str]) -> None:
        while words and _ASSIGNMENT.match(words[0]):
            name, _, value = words[0].partition("=")
            self._variables, words = {**self._variables, name: value}, words[1:]
        if not words:
            return
        program, rest = words[0], words[1:]
        if program == "cd" and rest:
            self._folder = self._file(rest[-1])
            return
        name = os.path.basename(program).removesuffix(".exe")
        name = name.rstrip("0123456789.") or name
        if program != os.path.basename(program):
            files: tuple[str, ...] = (self._file(program),)
        else:
            files = _on_path(program, self._variables.get("PATH", os.defpath), self._folder)
        passes_on = name in _WRAPPERS or name in _INTERPRETERS
        self.found.append(Start(program, self._folder, files, passes_on=passes_on))
        if name in _WRAPPERS:
            self._read_wrapped(name, rest)
        elif name in _INTERPRETERS:
            self._read_script(name, rest)
        elif name in _TAKE_A_FILE and "-f" in rest[:-1]:
            self._add_script(name, rest[rest.index("-f") + 1])

    def _read_wrapped(self, name: str, words: Sequence[str]) -> None:
        words = words[_operand(words, _WRAPPERS[name]) + (name == "flock") :]
        if name == "flock" and words and words[0] == "-c":
            self.read_line(" ".join(words[1:]))
        elif name == "uv" and words and words[0].endswith(".py"):
            self._add_script(name, words[0])
        else:
            self.read_words(words)

    def _read_script(self, name: str, words: Sequence[str]) -> None:
        syntax = _INTERPRETERS[name]
        at = _operand(words, syntax)
        if at == len(words):
            return
        options, operand = words[:at], words[at]
        if name in SHELLS and any(re.fullmatch(r"-[a-z]*c[a-z]*", each) for each in options):
            self.read_line(operand)
        elif name.startswith("py") and options and re.fullmatch(r"-[A-Za-z]*m", options[-1]):
            main = (*_module_files(self._folder, operand), self._file(*operand.split("."), _MAIN))
            self.found.append(Start(operand, self._folder, main, name))
        elif set(options).isdisjoint(syntax.inline):
            self._add_script(name, operand)
        else:
            self.found.append(Start(name, self._folder, ()))

    def _add_script(self, interpreter: str, name: str) -> None:
        self.found.append(Start(name, self._folder, (self._file(name),), interpreter))

    def _file(self, *names: str) -> str:
        return os.path.normpath(os.path.join(self._folder, *names))


def _operand(words: Sequence[str], syntax: _Syntax) -> int:
    """The index of the first word that is no option, option's value or subcommand."""
    at = 0
    while at < len(words):
        word = words[at]
        if not (word.startswith("-") or word in syntax.verbs or _DURATION.fullmatch(word)):
            break
        at += 1 + (word in syntax.valued)
    return min(at, len(words))
