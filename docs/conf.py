"""Sphinx configuration of the documentation site."""

from importlib.metadata import version as get_version

project = "vgp"
release = get_version("vgp")

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]

myst_heading_anchors = 3

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the accepted types
numpydoc_show_class_members = False

html_theme = "pydata_sphinx_theme"
html_show_copyright = False
html_theme_options = {"navbar_align": "left"}


def skip_scikit_learn_member(app, object_type, name, member, skip, options):
    """Omit members that scikit-learn defines, whose docstrings refer to labels of its own site."""
    return (getattr(member, "__module__", None) or "").startswith("sklearn.") or None


def setup(app):
    app.connect("autodoc-skip-member", skip_scikit_learn_member)
