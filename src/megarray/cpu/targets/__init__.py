"""All that differs between processors."""

from megarray.cpu.targets.capabilities import Target
from megarray.cpu.targets.detection import current_target, current_tuning

__all__ = ["Target", "current_target", "current_tuning"]
