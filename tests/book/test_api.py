"""The API reference has every public name, with an example, a chapter and each part defined."""

import dataclasses
import inspect
import pkgutil
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import site_api
import site_examples

import overparam
from overparam import likelihood

PAGE = (Path(__file__).parents[2] / "book" / "api.md").read_text(encoding="utf-8")
NAMES = site_api.read_entry_names()
# A result is shown by the example of the function that returns it.
CALLABLE_NAMES = [
    name for name in NAMES.values() if f":: {name}\n" in PAGE.partition("## Results")[0]
]


def resolve_name(name):
    return pkgutil.resolve_name(":".join(name.rsplit(".", 1)))


def generate_entries():
    """Each entry on the page, and each of its members that the page lists."""
    for name in NAMES.values():
        members = re.search(rf":: {name}(?:\(\))?\n(?:   :members: (.*))?", PAGE)[1] or ""
        yield pytest.param(resolve_name(name), name in CALLABLE_NAMES, id=name)
        for member in re.findall(r"\w+", members):
            yield pytest.param(getattr(resolve_name(name), member), True, id=f"{name}.{member}")


def read_section(item, title):
    match = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n---|\Z)", inspect.getdoc(item), re.M | re.S)
    return match[1] if match else ""


def read_defined_names(item, title):
    """The names that a numpydoc section lists, each with a description."""
    lines = re.findall(r"^([\w\\*, ]+?)(?: :.*)?\n +\S", read_section(item, title), re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(lines)))


def test_every_public_name_is_on_the_page_once():
    public = {name: f"overparam.likelihood.{name}" for name in dir(likelihood) if name[0] != "_"}
    public |= {name: f"overparam.{name}" for name in overparam.__all__}
    public = {name for name in public.values() if callable(resolve_name(name))}
    assert sorted(public - set(NAMES.values())) == []
    assert len(NAMES) == len(re.findall(r"\.\. auto", PAGE))


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_an_entry_has_an_example_and_names_a_chapter(name):
    assert ">>>" in read_section(resolve_name(name), "Examples")
    assert re.search(r"[Cc]hapters?\s+\d", inspect.getdoc(resolve_name(name)))


@pytest.mark.parametrize(("item", "is_called"), list(generate_entries()))
def test_every_parameter_result_and_field_is_defined(item, is_called):
    if not is_called:
        fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else []
        public = {field.name for field in fields if not field.name.startswith("_")}
        assert public - read_defined_names(item, "Attributes") == set()
    elif callable(item):
        signature = inspect.signature(item)
        documented = read_defined_names(item, "Parameters") | read_defined_names(item, "Attributes")
        assert set(signature.parameters) - {"self"} - documented == set()
        if inspect.isfunction(item) and signature.return_annotation is not None:
            assert read_section(item, "Returns")


def test_the_notation_read_entry_names_what_the_library_has():
    page = (site_api.BOOK / "notation.md").read_text(encoding="utf-8")
    names = re.findall(r"`(op|lk)\.([\w.]+)`", page)
    assert len(names) > 10
    for module, name in names:
        attrgetter(name)({"op": overparam, "lk": likelihood}[module])


def test_an_example_becomes_a_script_that_prints_each_result():
    text = "Add.\n\n>>> x = np.ones(2)\n>>> x\narray([1., 1.])\n>>> fit, 2\n(1, 2)\n"
    assert site_examples.convert_to_script(text, {"np": np}, NAMES)[1].splitlines() == [
        "import numpy as np",
        "from overparam import fit",
        "",
        "x = np.ones(2)",
        "print(repr(x))",
        "# → array([1., 1.])",
        "print((fit, 2))",
        "# → (1, 2)",
    ]


def test_each_chapter_in_a_list_is_linked():
    linked = site_api.link_chapters("at θ* (chapters 1, 6 and\n10), for 3 values")
    assert linked == (
        "at θ* (:doc:`chapters 1 <01-penalised-likelihood>`, :doc:`6 <06-linear-regression>` and\n"
        ":doc:`10 <10-exact-risk>`), for 3 values"
    )
