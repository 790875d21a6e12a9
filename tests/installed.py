"""Checks on a built and installed package. `.ci/install` runs them where there is no extra."""

import doctest
import pkgutil
import pydoc
import subprocess
import sys
import tarfile
import zipfile
from importlib import import_module, metadata
from pathlib import Path

import overparam

LIB = Path(__file__).parents[1] / "lib"
INSTALL_COMMAND = 'pip install ".[torch]"'


def check_archives(dist):
    """Both hold the source, py.typed and slider.js, and nothing else but their metadata."""
    source = {path.relative_to(LIB).as_posix() for path in LIB.rglob("*.py")}
    source |= {"overparam/py.typed", "overparam/slider.js"}
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == source, shipped ^ source
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        shipped = {name.split("/", 1)[1] for name in sdist.getnames()}
    expected = {f"lib/{name}" for name in source}
    expected |= {".gitignore", "PKG-INFO", "README.md", "pyproject.toml"}
    assert shipped == expected, shipped ^ expected


def check_theory():
    """The theory's examples, the estimation package and the help work without any extra."""
    assert Path(overparam.__file__).is_relative_to(sys.prefix), overparam.__file__
    installed = {distribution.name for distribution in metadata.distributions()}
    assert not installed & {"torch", "matplotlib"}, installed
    theory = pkgutil.walk_packages(overparam.theory.__path__, "overparam.theory.")
    names = ["overparam.bias_variance", *(module.name for module in theory)]
    results = [doctest.testmod(import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
    import_module("overparam.estimation")
    assert "Double-descent theory" in pydoc.render_doc(overparam)


def check_missing_extra_errors():
    """Every name that needs torch, and the command, say which extra to install."""
    names = [name for name, module in overparam._LAZY_NAMES.items() if "estimation" not in module]
    for name in [*names, "likelihood", "plots", "sliders"]:
        try:
            message = repr(getattr(overparam, name))
        except ModuleNotFoundError as error:
            message = str(error)
        assert INSTALL_COMMAND in message, message
    direct = [sys.executable, "-c", "from overparam.likelihood import linear"]
    assert INSTALL_COMMAND in subprocess.run(direct, capture_output=True, text=True).stderr
    command = [Path(sys.executable).with_name("overparam"), "sweep", "--preset", "smoke"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert [INSTALL_COMMAND in line for line in result.stderr.splitlines()] == [True], result.stderr


if __name__ == "__main__":
    check_archives(Path(sys.argv[1]))
    check_theory()
    check_missing_extra_errors()
    print(f"The wheel works without any extra on Python {sys.version.split()[0]}.")
