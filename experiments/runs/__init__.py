"""What every experiment shares: a frozen config, prompts, models by role, a run folder and a report."""

from experiments.runs.cast import QUIETLY, Cast, Speaker, chances, opening
from experiments.runs.collecting import Placement, collector
from experiments.runs.config import SEEDS, Data, ExperimentConfig, ModelConfig, make_config
from experiments.runs.estimates import Estimator, estimates_table
from experiments.runs.folder import RunFolder
from experiments.runs.prompts import Prompts
from experiments.runs.report import Check, Report, excerpt, run_facts, shown
from experiments.runs.result import Result
from experiments.runs.seeds import random_for, seed_for
from experiments.runs.sources import download, read_tables
from experiments.runs.stages import Row

__all__ = [
    "QUIETLY",
    "SEEDS",
    "Cast",
    "Check",
    "Data",
    "Estimator",
    "ExperimentConfig",
    "ModelConfig",
    "Placement",
    "Prompts",
    "Report",
    "Result",
    "Row",
    "RunFolder",
    "Speaker",
    "chances",
    "collector",
    "download",
    "estimates_table",
    "excerpt",
    "make_config",
    "opening",
    "random_for",
    "read_tables",
    "run_facts",
    "seed_for",
    "shown",
]
