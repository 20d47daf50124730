import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import directions
import interp
import probes
from tests import zoo

ROWS, OPTIONS, NEUTRAL = zoo.awkward_rows()[:12], [[20], [21]], [[30, 31, 32, 33]]


@pytest.fixture(scope="module")
def planted():
    """A direction that raises one option's logit over the other's, and its sweep."""
    model = zoo.model("llama")
    head = model.hf.lm_head.weight
    v = directions.Direction((head[21] - head[20]).expand(2, -1), [0, 3], model.space)
    return v, probes.steering_sweep(
        model, v, ROWS, OPTIONS, target=1, strengths=[-4, 0, 1, 4], neutral=NEUTRAL, warn_below=0
    )


def test_a_planted_direction_beats_random_ones_and_damage_grows(planted):
    _, result = planted
    last = result.table.query("layer == 3").set_index("strength")
    assert last.loc[4, "low"] > last.loc[4, "random_high"]
    assert last.loc[-4, "high"] < last.loc[-4, "random_low"]
    assert last.loc[0, "effect"] == last.loc[0, "kl"] == 0 < last.loc[1, "kl"] < last.loc[4, "kl"]
    assert result.best(max_kl=np.inf)["strength"] == 4
    assert result.best(max_kl=0)["strength"] == 0
    assert len(result.plot(Figure().subplots()).get_legend().get_texts()) == 3


def test_effect_and_damage_equal_brute_force(planted):
    v, result = planted
    hf, edit = zoo.model("llama").hf, zoo.adding(v.at(0), 1)
    row = result.table.query("layer == 0 and strength == 1").iloc[0]
    plain, steered = (
        [float(zoo.reference(hf, ids, e)[1][-1, 20:22].softmax(0)[1]) for ids in ROWS] for e in (None, edit)
    )
    p, q = (torch.distributions.Categorical(logits=zoo.reference(hf, NEUTRAL[0], e)[1]) for e in (None, edit))
    assert row["effect"] == pytest.approx(np.mean(steered) - np.mean(plain), abs=1e-4)
    assert row["kl"] == pytest.approx(float(torch.distributions.kl_divergence(p, q).mean()), rel=1e-3)


def test_a_target_that_is_no_option_names_its_row(planted):
    with pytest.raises(interp.InterpError, match="Row 0: the target must be the index"):
        probes.steering_sweep(zoo.model("llama"), planted[0], ROWS, OPTIONS, target=2, warn_below=0)
