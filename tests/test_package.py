"""What `import overparam` loads, and which way the packages depend on each other."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import overparam

SOURCE = Path(overparam.__file__).parent
# scipy inspects sys.modules["torch"], so the extras are hidden from the finder instead.
WITHOUT_EXTRAS = """
from importlib.machinery import PathFinder
find_spec, extras = PathFinder.find_spec, ("torch", "matplotlib")
PathFinder.find_spec = lambda name, *args: None if name in extras else find_spec(name, *args)
"""


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    "forbidden",
    [
        {
            "overparam": {"torch", "sklearn", "matplotlib"},
            "overparam.estimation": {"torch", "matplotlib"},
            "overparam.likelihood": {"matplotlib"},
        },
        {"overparam.plots": {"torch"}},
    ],
)
def test_an_import_loads_only_what_it_needs(forbidden):
    """Each module may load all that the one before it does, so they share an interpreter."""
    result = run_python("".join(f"import sys, {name}; print(*sys.modules)\n" for name in forbidden))
    assert result.returncode == 0, result.stderr
    for names, loaded in zip(forbidden.values(), result.stdout.splitlines(), strict=True):
        assert set(loaded.split()) & names == set()


@pytest.mark.parametrize(
    "code",
    [
        "import overparam; overparam.resnet18",
        "from overparam import plots",
        "import sys, overparam.__main__ as m; sys.argv += ['sweep', '--preset=smoke']; m.main()",
    ],
)
def test_a_missing_extra_is_named(code):
    result = run_python(WITHOUT_EXTRAS + code)
    assert result.returncode == 1
    assert 'pip install ".[torch]"' in result.stderr.splitlines()[-1]


def test_the_theory_help_and_a_star_import_work_without_extras():
    code = "from overparam import *; import overparam, pydoc; print(pydoc.render_doc(overparam))"
    code += "; bias_variance; print(stieltjes([1], gamma=0.5, tau=0))"
    result = run_python(WITHOUT_EXTRAS + code)
    assert result.returncode == 0, result.stderr
    assert "ridge_risk" in result.stdout
    assert float(result.stdout.split()[-1]) == pytest.approx(1)


def test_all_lists_each_public_name_once():
    names = ["bias_variance", *overparam.theory.__all__, *overparam._LAZY_NAMES]
    assert sorted(overparam.__all__) == sorted(set(names))
    assert {"ridge_risk", "estimate_risk", "fit", "sweep"} <= set(names) <= set(dir(overparam))


@pytest.mark.parametrize("name", overparam.__all__)
def test_public_names_load(name):
    assert getattr(overparam, name).__name__ == name


def list_imports(nodes):
    """Yield the full names that these statements import."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import would escape these checks"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


def resolve_module(name):
    """Return the module of ours that defines `name`, or else the external package."""
    while name not in PATHS and "." in name:
        name = name.rpartition(".")[0]
    return name


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


PATHS = {get_module_name(path): path for path in SOURCE.rglob("*.py")}
# Every import statement counts, inside functions and under TYPE_CHECKING too. The top-level
# package is left out, since it only re-exports, and loads the others lazily.
IMPORTS = {
    module: {resolve_module(name) for name in list_imports(ast.walk(ast.parse(path.read_bytes())))}
    for module, path in PATHS.items()
    if module != "overparam"
}
SHARED_MODULES = {"_checks", "_memory", "_progress", "display"}
# What each part may import, besides itself and the shared modules.
ALLOWED_IMPORTS = {
    **dict.fromkeys([*SHARED_MODULES, "theory", "bias_variance", "parallel", "check", "plots"], ""),
    "estimation": "theory plots",
    "likelihood": "theory estimation parallel plots",
    "experiment": "bias_variance parallel plots",
    "notebook": "plots",
    "sliders": "plots notebook",
    "__main__": "experiment",
}
FORBIDDEN_LIBRARIES = {
    "theory": "torch sklearn matplotlib",
    "bias_variance": "torch sklearn matplotlib",
    "estimation": "torch matplotlib",
    "likelihood": "matplotlib",
    "plots": "torch sklearn",
}
PRIVATE_PACKAGES = [
    module
    for module, path in sorted(PATHS.items())
    if path.name == "__init__.py" and path.parent.name.startswith("_")
]


def list_edges(package):
    """Return each pair of a module in `package` and a module that it imports."""
    sources = [module for module in IMPORTS if is_within(module, package)]
    return [(source, target) for source in sources for target in sorted(IMPORTS[source])]


def find_dependencies(module):
    """Return `module` and all that it imports, directly or not."""
    visited, pending = set(), {module}
    while pending:
        visited |= pending
        pending = {target for source in pending for target in IMPORTS.get(source, ())} - visited
    return visited


@pytest.mark.parametrize("part", sorted({name.split(".")[1] for name in IMPORTS}))
def test_imports_run_one_way(part):
    allowed = {part, *SHARED_MODULES, *ALLOWED_IMPORTS[part].split()}
    forbidden = {f"overparam.{other}" for other in ALLOWED_IMPORTS.keys() - allowed}
    forbidden |= {"book", "tests", "benchmarks", "nbformat", "sphinx"}
    forbidden |= {*FORBIDDEN_LIBRARIES.get(part, "").split()}
    if part != "notebook":
        forbidden.add("sympy")
    edges = list_edges(f"overparam.{part}")
    assert edges
    assert [edge for edge in edges if any(is_within(edge[1], name) for name in forbidden)] == []


def test_there_is_no_import_cycle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) >= IMPORTS.keys()


@pytest.mark.parametrize("package", PRIVATE_PACKAGES)
def test_a_private_package_imports_nothing_that_depends_on_it(package):
    """It may import a leaf module of its parent, such as settings, but not one of its callers."""
    violations = [
        (source, target)
        for source, target in list_edges(package)
        if not is_within(target, package)
        and any(is_within(module, package) for module in find_dependencies(target))
    ]
    assert violations == []


def test_solvers_import_no_model():
    edges = list_edges("overparam.likelihood._solvers")
    assert [edge for edge in edges if is_within(edge[1], "overparam.likelihood.models")] == []


def test_type_checkers_see_every_name_that_loads_on_first_use():
    tree = ast.parse((SOURCE / "__init__.py").read_bytes())
    block = next(node for node in tree.body if isinstance(node, ast.If))
    lazy = {f"overparam.{module}.{name}" for name, module in overparam._LAZY_NAMES.items()}
    assert set(list_imports(block.body)) == lazy
