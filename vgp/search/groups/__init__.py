"""The search for one formula whose constants are shared or vary by group."""
