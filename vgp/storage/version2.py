"""The upgrade of version 2 checkpoints. Version 3 otherwise only adds keys."""

from typing import Any


def upgrade_checkpoint(document: dict[str, Any]) -> dict[str, Any]:
    """Return the version 3 form of `document`, whose config selects the rows and columns that the run began with."""
    config = document["config"]
    items = [*config["items"], ["drop_incomplete", True], ["detect_groups", False]]
    items.append(["missing", {"$": "list", "items": []}])
    is_command_line_run = "test_size" in dict(config["items"])
    return document | {"config": config | {"items": items}} if is_command_line_run else document
