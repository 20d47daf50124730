"""What every experiment shares: a frozen config, a run folder and a report."""

from experiments.runs.config import ModelConfig, make_config
from experiments.runs.folder import RunFolder
from experiments.runs.report import Check, Report

__all__ = ["Check", "ModelConfig", "Report", "RunFolder", "make_config"]
