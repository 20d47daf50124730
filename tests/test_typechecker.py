"""The checks that every other test relies on do fail."""

import jaxtyping
import pytest
import torch
from beartype.roar import BeartypeCallHintViolation
from jaxtyping import Float

import interp
from tests import typechecker

hooked = jaxtyping.jaxtyped(typechecker=typechecker.check)


def test_a_wrong_type_is_caught_where_there_is_no_array():
    @hooked
    def halve(count: int) -> int:
        return count / 2

    with pytest.raises(BeartypeCallHintViolation, match="return"):
        halve(3)


def test_shapes_must_agree_also_inside_other_types():
    @hooked
    def total(left: list[Float[torch.Tensor, " d"]], right: Float[torch.Tensor, " d"] | None) -> float:
        return float(left[0].sum() + right.sum())

    assert total([torch.ones(2)], torch.ones(2)) == 4
    with pytest.raises(jaxtyping.TypeCheckError):
        total([torch.ones(2)], torch.ones(3))


@pytest.mark.parametrize("name", ["Inputs", "Tokens", "Layers", "Labels", "Groups", "Numbers"])
def test_types_with_a_reader_of_their_own_are_left_to_it(name):
    alias = getattr(interp, name)

    @hooked
    def read(value: alias, maybe: alias | None, shaped: Float[torch.Tensor, " d"], count: int) -> None: ...

    read(1.5, 1.5, torch.ones(2), 1)
    with pytest.raises(jaxtyping.TypeCheckError, match="count"):
        read(1.5, 1.5, torch.ones(2), "one")


def test_a_function_is_checked_on_its_first_calls_in_each_test():
    @hooked
    def same(count: int) -> object:
        return count

    for _ in range(typechecker.CHECKED_CALLS):
        with pytest.raises(BeartypeCallHintViolation):
            same("one")
    assert same("one") == "one"

    typechecker.count_calls_afresh()
    with pytest.raises(BeartypeCallHintViolation):
        same("one")


def test_a_selector_refuses_to_combine_with_a_fraction():
    with pytest.raises(interp.InterpError, match="Cannot select tokens by"):
        interp.role("user") & 1.5
