"""Export of formulas to other languages. The rules are keyed by array API primitive, so they cover every operator."""
