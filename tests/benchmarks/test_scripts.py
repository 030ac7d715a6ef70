from importlib import import_module

import pytest

from tests import tiny

SCRIPTS = [
    ".".join(file.relative_to(tiny.PROJECT).with_suffix("").parts)
    for pattern in ("benchmarks/**/[a-z]*.py", "recipes/*.py")
    for file in sorted(tiny.PROJECT.glob(pattern))
    if file.name != "polygraph_side.py"  # It runs in the peer's environment.
]


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_script_still_finds_what_it_imports_and_says_what_it_does(name):
    assert import_module(name).__doc__
