"""The LaTeX and MathML vocabularies for typesetting, and the escaping of column names."""

import html
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from anyascii import anyascii

_GREEK_LETTERS = dict(
    zip(
        "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi rho sigma tau phi chi psi omega".split(),  # noqa: SIM905
        "αβγδεζηθκλμνξρστφχψω",  # without pi, so that a column named pi is distinguishable from the constant
        strict=True,
    )
)
_GREEK_NAMES = {letter: name for name, letter in _GREEK_LETTERS.items()}
# A column name that is typeset as one letter with an optional numeric subscript.
LETTER_NAME = re.compile(rf"([A-Za-z]|{'|'.join([*_GREEK_NAMES, *_GREEK_LETTERS])})([0-9]*)")


@dataclass(frozen=True)
class Markup:
    """The vocabulary of one typesetting language.

    Attributes
    ----------
    templates : dict of str to str
        The template of each construct, with ``@`` as the placeholder for each part.
    symbols : dict of str to str
        The code of each operator or constant symbol that is not written literally.
    render_letter : callable
        Renders a Latin letter or the name of a Greek letter as a variable.
    render_word : callable
        Escapes arbitrary text and renders it as an upright variable.
    """

    templates: dict[str, str]
    symbols: dict[str, str]
    render_letter: Callable[[str], str]
    render_word: Callable[[str], str]

    def render_template(self, template_name: str, *parts: str) -> str:
        """Return the template `template_name` with its placeholders replaced by `parts`."""
        prefix, *suffixes = self.templates[template_name].split("@")
        return prefix + "".join(part + suffix for part, suffix in zip(parts, suffixes, strict=True))

    def render_symbol(self, symbol: str) -> str:
        """Return `symbol` as an infix operator."""
        return self.render_template("infix", self.symbols.get(symbol, symbol))

    def render_name(self, name: str) -> str:
        """Return the column name `name` as a subscripted letter if it matches `LETTER_NAME`, and else as a word.

        An indicator variable, named ``column=label``, is enclosed in Iverson brackets.
        """
        if not (match := LETTER_NAME.fullmatch(name)):
            word = self.render_word(name)
            return self.render_template("brackets", word) if re.fullmatch("(?s).+=.+", name) else word
        letter, digits = self.render_letter(_GREEK_NAMES.get(match[1], match[1])), match[2]
        return self.render_template("subscript", letter, self.render_template("number", digits)) if digits else letter


_LATEX_COMMANDS = _GREEK_NAMES | {
    character: command
    for characters, commands in (
        ("ΓΔΘΛΞΠΣΥΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"),
        ("ιπςυϑϕϱ", "iota pi varsigma upsilon vartheta phi varrho"),
        ("∆∂∇∞√∑ħℓ′", "Delta partial nabla infty surd Sigma hbar ell prime"),  # noqa: RUF001
        ("±×·⋅÷≤≥≠≈→", "pm times cdot cdot div leq geq neq approx rightarrow"),  # noqa: RUF001
        ("\\~^", "backslash sim wedge"),
    )
    for character, command in zip(characters, commands.split(), strict=True)
}
# These are math mode escapes, because escapes inside \text differ between LaTeX and the renderers of notebooks.
_LATEX_ESCAPES = {
    **{character: f"{{\\{command}}}" for character, command in _LATEX_COMMANDS.items()},
    **{character: f"\\{character}" for character in " #$%&_{}"},
    **{character: f"{{{character}}}" for character in "<>|"},
    "°": r"{}^{\circ}",
}
_LATEX_ACCENTS = {"\u0300": "grave", "\u0301": "acute", "\u0302": "hat", "\u0303": "tilde", "\u0304": "bar"}
_LATEX_ACCENTS |= {"\u0306": "breve", "\u0307": "dot", "\u0308": "ddot", "\u030a": "mathring", "\u030c": "check"}
_LATEX_SCRIPTS = {"<super>": "^", "<sub>": "_"}  # by Unicode decomposition tag
_GRAPHEME = re.compile("(.)([\u0300-\u036f]*)")  # a character and its combining accents


def _escape_latex(text: str, keep_unicode: bool) -> str:
    """Return `text` for math mode. Characters without a LaTeX command are transliterated, unless `keep_unicode`."""

    def escape_grapheme(match: re.Match[str]) -> str:
        base, *marks = list(unicodedata.normalize("NFD", match[0]))
        if marks and marks[0] in _LATEX_ACCENTS and (base.isascii() or base in _LATEX_ESCAPES):
            return rf"\{_LATEX_ACCENTS[marks[0]]}{{{_escape_latex(base, keep_unicode)}}}"
        if (character := match[1]) in _LATEX_ESCAPES:
            return _LATEX_ESCAPES[character]
        if (compatible := unicodedata.normalize("NFKC", character)) != character:
            script = _LATEX_SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0])
            escaped = _escape_latex(compatible, keep_unicode)
            return f"{{}}{script}{{{escaped}}}" if script else escaped
        if not character.isprintable():
            return ""
        if character.isascii() and character.isalnum():
            return character
        if character.isascii() or keep_unicode:
            return rf"\text{{{character}}}"
        return _escape_latex(anyascii(character), keep_unicode)

    return _GRAPHEME.sub(escape_grapheme, unicodedata.normalize("NFC", re.sub(r"\s+", " ", text)))


def _render_latex_word(word: str, keep_unicode: bool = False) -> str:
    return rf"\mathrm{{{_escape_latex(word.strip(), keep_unicode) or r'\_'}}}"


LATEX = Markup(
    {
        "number": "@",
        "infix": " @ ",
        "negative": "-@",
        "function": r"\operatorname{@}",
        "parentheses": r"\left(@\right)",
        "brackets": r"\left[@\right]",
        "abs": r"\left|@\right|",
        "fraction": r"\frac{@}{@}",
        "power": "{@}^{@}",
        "subscript": "@_{@}",
        "duplicate": "{@}_{(@)}",
        "sqrt": r"\sqrt{@}",
        "cbrt": r"\sqrt[3]{@}",
        "juxtaposition": r"@ \, @",
        "list": "@, @",
        "cases": r"\begin{cases} @ & \text{if } @ \\ @ & \text{otherwise} \end{cases}",
    },
    {"·": r"\cdot", "times": r"\times", "≠": r"\neq", "≤": r"\leq", "≥": r"\geq", "and": r"\land", "or": r"\lor"}
    | {"π": r"\pi", "∞": r"\infty"},
    lambda letter: f"\\{letter}" if letter in _GREEK_LETTERS else letter,
    _render_latex_word,
)
NOTEBOOK_LATEX = replace(LATEX, render_word=partial(_render_latex_word, keep_unicode=True))  # for MathJax and KaTeX

MATHML = Markup(
    {
        "number": "<mn>@</mn>",
        "infix": '<mo form="infix">@</mo>',
        "negative": '<mo form="prefix">&minus;</mo>@',
        "function": '<mi mathvariant="normal">@</mi>',
        "parentheses": "<mrow><mo>(</mo>@<mo>)</mo></mrow>",
        "brackets": "<mrow><mo>[</mo>@<mo>]</mo></mrow>",
        "abs": "<mrow><mo>|</mo>@<mo>|</mo></mrow>",
        "fraction": "<mfrac><mrow>@</mrow><mrow>@</mrow></mfrac>",
        "power": "<msup><mrow>@</mrow><mrow>@</mrow></msup>",
        "subscript": '<msub class="name">@@</msub>',
        "duplicate": "<msub>@<mtext>(@)</mtext></msub>",
        "sqrt": "<msqrt>@</msqrt>",
        "cbrt": "<mroot><mrow>@</mrow><mn>3</mn></mroot>",
        "juxtaposition": '@<mspace width="0.2em"></mspace>@',
        "list": "@<mo>,</mo>@",
        "cases": "<mrow><mo>{</mo><mtable><mtr><mtd>@</mtd><mtd><mtext>if&nbsp;</mtext>@</mtd></mtr>"
        "<mtr><mtd>@</mtd><mtd><mtext>otherwise</mtext></mtd></mtr></mtable></mrow>",
    },
    {"-": "&minus;", "times": "&times;", "<": "&lt;", ">": "&gt;", "and": "&and;", "or": "&or;"},
    lambda letter: f'<mi class="name">{_GREEK_LETTERS.get(letter, letter)}</mi>',
    lambda word: f'<mtext class="name">{html.escape(word)}</mtext>',
)
