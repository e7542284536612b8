"""docs/errors.md has an entry for each exception and warning, and quotes only what the kit says.

The page quotes a message as **"some words … more words"**, where the dots stand for a name or an id.
"""

import ast
import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "errors.md").read_text(encoding="utf-8")
ENTRIES = set(re.findall(r"^### (.+)$", PAGE, re.M))


@cache
def modules():
    """The source is parsed and not imported, so that the adapters count even where their frameworks are missing."""
    paths = [*ROOT.glob("durable/**/*.py"), *ROOT.glob("adapters/**/*.py")]
    return [ast.parse(path.read_text(encoding="utf-8")) for path in paths]


@cache
def nodes(kind):
    return [node for module in modules() for node in ast.walk(module) if isinstance(node, kind)]


def public_exceptions():
    lists = [node.value for node in nodes(ast.Assign) if ast.unparse(node.targets[0]) == "__all__"]
    exported = {name for each in lists for name in ast.literal_eval(each)}
    bases = [(node.name, ast.unparse(base).rpartition(".")[2]) for node in nodes(ast.ClassDef) for base in node.bases]
    found = {base for _, base in bases if base.endswith(("Error", "Exception", "Warning"))}
    while more := {name for name, base in bases if base in found} - found:
        found |= more
    return found & exported


def warning_categories():
    calls = [call for call in nodes(ast.Call) if ast.unparse(call.func).startswith("warnings.warn")]
    given = ([*call.args[1:2], *(each.value for each in call.keywords if each.arg == "category")] for call in calls)
    return {ast.unparse(category[0]) if category else "UserWarning" for category in given}


def unsaid(page):
    """The quoted words that are in no string of the source. A docstring is not a message, so it does not count."""
    docstrings = {statement.value for statement in nodes(ast.Expr)}
    said = "\n".join(str(node.value) for node in nodes(ast.Constant) if node not in docstrings)
    quotes = re.findall(r'\*\*"(.+?)"\*\*', " ".join(page.split()))
    return [part for quote in quotes for part in quote.split(" … ") if part not in said]


def test_each_public_exception_has_an_entry():
    assert public_exceptions() >= {"DurableError", "Waiting", "NotSent", "InDoubt"}
    assert public_exceptions() - ENTRIES == set()


def test_each_category_of_warning_has_an_entry():
    assert warning_categories() >= {"RuntimeWarning", "UserWarning"}
    assert warning_categories() - ENTRIES == set()


def test_each_quoted_message_is_in_the_source():
    assert PAGE.count('**"') == PAGE.count('"**') > 100
    assert unsaid(PAGE) == []


def test_a_misquoted_message_is_noticed():
    page = '**"is held by\nanother attempt … for ever and a day"** and **"An operator cancelled the run"**'
    assert unsaid(page) == ["for ever and a day", "An operator cancelled the run"]


def test_the_glossary_is_in_alphabetical_order_and_each_word_links_to_a_page():
    glossary = (ROOT / "docs" / "glossary.md").read_text(encoding="utf-8")
    entries = [entry for entry in glossary.split("\n\n") if entry.startswith("**")]
    words = [entry.split("**")[1].lower() for entry in entries]
    assert len(words) > 50 and words == sorted(set(words))
    assert [word for word, entry in zip(words, entries, strict=True) if ".md" not in entry] == []
