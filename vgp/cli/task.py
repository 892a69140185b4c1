"""The values of `task=NAME`. To add one, declare a `Task` subclass with a `name` in a module of vgp/cli/tasks."""

import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

_TASK_PACKAGE = "vgp.cli.tasks"


@dataclass(frozen=True)
class Task(ABC):
    """The fields of a subclass are the keys `task.*`."""

    name: ClassVar[str]

    @abstractmethod
    def run(self, job: Any) -> float | None:
        """Run the task for `job`, the `Job` whose config holds it. Return the validation loss, if there is one."""

    def is_output_file(self, name: str) -> bool:
        """Return whether the task writes a file `name` to the run directory, besides model.json and result.json."""
        return False


@cache
def get_task_classes() -> dict[str, type[Task]]:
    """Return every task by name."""
    module_infos = pkgutil.iter_modules(import_module(_TASK_PACKAGE).__path__, f"{_TASK_PACKAGE}.")
    members = [member for info in module_infos for member in vars(import_module(info.name)).values()]
    task_classes = [member for member in members if isinstance(member, type) and issubclass(member, Task)]
    return {task.name: task for task in task_classes if "name" in vars(task)}
