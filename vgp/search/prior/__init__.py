"""Prior knowledge about a formula: structural constraints and physical units. Nothing here runs a search."""
