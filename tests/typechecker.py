from typing import Self

from beartype import BeartypeConf, FrozenDict, beartype

# jaxtyping checks methods one at a time, where beartype cannot know what Self is.
check = beartype(conf=BeartypeConf(is_pep484_tower=True, hint_overrides=FrozenDict({Self: object})))
