import inspect
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import pytest
from numpydoc.validate import validate

import vgp

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE_NAMES = re.findall(r"^   (vgp\.[\w.]+)$", (ROOT / "docs/reference/index.md").read_text("utf-8"), re.MULTILINE)
# numpydoc's checks for missing or inconsistent content. Its style checks and optional sections are not required.
DOCSTRING_CHECKS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR03", "PR04", "PR07", "PR10", "RT01", "YD01"}


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=get_page_id)
def test_examples_run_without_warnings(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(extract_examples(page)), "utf-8")
    process = subprocess.run([sys.executable, "-W", "error", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_reference_lists_every_exported_name():
    assert {f"vgp.{name}" for name in vgp.__all__} <= set(REFERENCE_NAMES)


def list_public_member_paths(cls):
    """Return the dotted paths of the public methods and properties that `cls` has from classes in vgp.

    For an override without a docstring, the path is that of the base class member whose docstring Sphinx displays.
    """
    paths = []
    for name, member in inspect.getmembers_static(cls):
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        is_public = name == "__call__" or not name.startswith("_")
        is_routine = inspect.isroutine(member) or isinstance(member, property | cached_property)
        if is_public and is_routine and (getattr(function, "__module__", None) or "").startswith("vgp."):
            owner = next((base for base in cls.__mro__ if name in vars(base) and vars(base)[name].__doc__), cls)
            paths.append(f"{owner.__module__}.{owner.__qualname__}.{name}")
    return paths


@pytest.mark.parametrize("name", REFERENCE_NAMES)
def test_public_docstrings_are_complete_numpydoc(name):
    public_object = resolve_name(name)
    member_paths = list_public_member_paths(public_object) if inspect.isclass(public_object) else []
    errors = [
        f"{path}: {message}"
        for path in (name, *member_paths)
        for code, message in validate(path)["errors"]
        if code in DOCSTRING_CHECKS
    ]
    assert not errors, "\n".join(errors)
