"""Models and checkpoints as versioned files that contain no code and are written atomically."""

from vgp.storage.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from vgp.storage.models import SavedModel, load_model, save_model

__all__ = [
    "Checkpoint",
    "SavedModel",
    "load_checkpoint",
    "load_model",
    "save_checkpoint",
    "save_model",
]
