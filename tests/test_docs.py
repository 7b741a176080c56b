"""The manual against the product: its commands parse, it names every option, its links resolve."""

import itertools
import re
import shlex
from pathlib import Path

import pytest
from typer import TyperException
from typer.main import get_command

from fatwood.build.settings import load_settings
from fatwood.cli.main import app
from fatwood.errors import InputError

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FATWOOD = get_command(app)
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
CALL = re.compile(r"(?:^|&& |\| |\$\()(?:\S*/bin/)?fatwood (.*)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(text):
    return FENCE.sub("", text)


def calls(line):
    """The arguments of each fatwood in a line of shell."""
    while found := CALL.search(line):
        line = found[1]
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        yield list(itertools.takewhile(lambda word: word.strip("();<>|&"), lexer))


def examples(text):
    """Whole commands, from code blocks. A synopsis counts with its options given."""
    for language, block in FENCE.findall(text):
        for line in block.replace("\\\n", " ").splitlines():
            if language == "console":
                line = line[2:] if line.startswith("$ ") else ""
            yield from calls(re.sub(r"\[options\]|\[(--[^]]*)\]", r"\1", line))


def mentions(text):
    """Commands within a sentence, which may leave out their arguments."""
    for span in re.findall(r"`([^`]+)`", prose(text)):
        yield from calls(re.sub(r"[][]", "", span))


def parse(words, command=FATWOOD, *, whole):
    """Raises what the real command line would, but runs nothing. Returns the values by name."""
    if hasattr(command, "commands") and words and not words[0].startswith("-"):
        assert words[0] in command.commands, f"`{words[0]}` is not a command"
        return parse(words[1:], command.commands[words[0]], whole=whole)
    # Parsed leniently, `--help` and `--install-completion` do not act.
    context = command.make_context("fatwood", [], resilient_parsing=True)
    if whole and not hasattr(command, "commands") and not {"-h", "--help"} & {*words}:
        return command.make_context("fatwood", list(words)).params
    context.resilient_parsing = False
    command.make_parser(context).parse_args(list(words))
    return {}


def check_example(words, folder):
    values = parse(words, whole=True)
    # Only these take settings, whose values are checked after parsing.
    if "env" in values:
        others = {"sources", "spec", "command", "version", "root", "no_activate", "dry_run"}
        flags = {key: value for key, value in values.items() if key not in {*others, "as_json"}}
        load_settings(flags, {}, folder)


def commands(command=FATWOOD, *words):
    yield words, command
    for name, one in getattr(command, "commands", {}).items():
        yield from commands(one, *words, name)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(read(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`]+`", "", prose(read(page)))
    return re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", text)


@each_page
def test_commands_parse(page, tmp_path, subtests):
    for words in examples(read(page)):
        with subtests.test(shlex.join(words)):
            check_example(words, tmp_path)
    for words in mentions(read(page)):
        with subtests.test(shlex.join(words)):
            parse(words, whole=False)


@pytest.mark.parametrize(
    "line",
    [
        "fatwood biuld x",
        "fatwood build",
        "fatwood build x --cpu --arch 9.0",
        "cd x && .venv/bin/fatwood build x --archs 9.0",
        'eval "$(fatwood libtorch env --cpu)"',
        "fatwood doctor | fatwood explain - --log",
        "fatwood --verison",
    ],
)
def test_a_wrong_command_is_caught(line, tmp_path):
    *_, words = examples(f"```sh\n{line}\n```")
    with pytest.raises((AssertionError, InputError, TyperException)):
        check_example(words, tmp_path)


def test_every_command_and_option_is_named():
    text = "\n".join(read(page) for page in PAGES if page.name != "CHANGELOG.md")
    options = {
        name
        for _, command in commands()
        for one in command.params
        for name in one.opts
        if name.startswith("-")
    }
    assert options - {*re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)} == set()
    names = [words[-1] for words, _ in commands() if words]
    assert [name for name in names if not re.search(rf"(`|fatwood (\w+ )?){name}\b", text)] == []


def test_the_example_of_settings_loads(tmp_path):
    (example,) = (block for _, block in FENCE.findall(read(ROOT / "docs/settings.md")))
    (tmp_path / "fatwood.toml").write_text(example, encoding="utf-8")
    assert load_settings({}, {}, tmp_path).torch


@each_page
def test_links_resolve(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path, _ in links(ROOT / "README.md")}
    assert {*ROOT.glob("docs/*.md")} - linked == set()
