"""Planning with memplan while a program is exported to ExecuTorch."""

from memplan.executorch.planning import planning_pass

__all__ = ["planning_pass"]
