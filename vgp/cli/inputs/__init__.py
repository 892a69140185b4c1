"""Read the table that a config names, and convert it to the `Dataset` of each task."""
