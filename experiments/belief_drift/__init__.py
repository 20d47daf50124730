"""Does a model that has chosen a secret keep it through a dialogue? (Luo et al., arXiv 2603.25187)"""

from experiments.belief_drift.analysis import analyze
from experiments.belief_drift.collection import collect
from experiments.belief_drift.config import Config, TrainConfig, Wording
from experiments.belief_drift.protocol import run, train

__all__ = ["Config", "TrainConfig", "Wording", "analyze", "collect", "run", "train"]
