"""Open a saved probe."""

import numpy as np

from interp import Space
from interp.storage.tensorfile import PathLike
from probes.estimators.attention import AttentionProbe
from probes.estimators.base import FORMAT, Probe
from probes.estimators.covariance import CovarianceProbe
from probes.estimators.linear import LinearProbe
from probes.estimators.mean import MeanPoolProbe

# A file names its class, and only these can be named.
_KINDS = {kind.__name__: kind for kind in (LinearProbe, MeanPoolProbe, AttentionProbe, CovarianceProbe)}


def load(path: PathLike) -> Probe:
    """Read a file that a probe's `save` wrote."""
    file = FORMAT.open(path)
    with file.interpreting():
        info = file.info
        probe: Probe = _KINDS[info["kind"]](**info["parameters"])
        probe.classes_ = None if info["classes"] is None else np.array(info["classes"])
        probe.layer_, probe.space_, probe.n_features_in_ = info["layer"], Space(**info["space"]), info["width"]
        probe._restore({name: file.tensor(name).clone() for name in file.names})
    return probe
