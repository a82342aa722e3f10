"""All that differs between processors."""

from megarray.cpu.targets.detection import Target, current_target

__all__ = ["Target", "current_target"]
