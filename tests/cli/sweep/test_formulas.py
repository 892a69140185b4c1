"""The structure key that groups a sweep's formulas."""

from vgp import Expression
from vgp.cli.sweep.formulas import get_structure_key


def test_structure_key_ignores_constants_and_operand_order():
    def parse_key(text):
        return get_structure_key(Expression.parse(text, ["a", "b"]))

    assert parse_key("2*a*b - 3*sin(a) + 1") == parse_key("4*sin(a) - 7 + 5*b*a")
    assert len({parse_key(text) for text in ("a + b", "a - b", "b - a", "a/b", "b/a", "a*b")}) == 6
