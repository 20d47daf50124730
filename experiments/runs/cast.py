"""The models of one run, by role. Each can be local or on an endpoint."""

import gc
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

import interp
from experiments.runs.config import ExperimentConfig, ModelConfig, Speaker, split_endpoint, studied_locally
from experiments.runs.folder import RunFolder
from interp import InterpError

_FOR_ENDPOINTS = ("concurrency", "timeout", "retries")


class Cast:
    """The models of a run. Each is loaded once, when it is first needed, so that bad input fails at once."""

    def __init__(
        self, config: ModelConfig, folder: RunFolder, model: Speaker | None, placement: Mapping[str, Any]
    ) -> None:
        self._config = config
        self._folder = folder
        self._name_by_role = {"model": config.model, **config.roles}
        self._endpoint_options = {name: value for name, value in placement.items() if name in _FOR_ENDPOINTS}
        self._load_options = {name: value for name, value in placement.items() if name not in _FOR_ENDPOINTS}
        self._users_model = model
        self._loaded: dict[str | None, Speaker] = {} if model is None else {config.model: model}
        self._weights_are_noted = False

    @property
    def speaker(self) -> Speaker:
        """The model under study."""
        return self._named(self._config.model)

    @property
    def can_read(self) -> bool:
        """Whether there is a `reader`."""
        return not split_endpoint(studied_locally(self._config))

    @property
    def reader(self) -> interp.Model:
        """The local model whose activations are read: the speaker itself, unless that is an endpoint."""
        model = self._named(studied_locally(self._config))
        if not isinstance(model, interp.Model):
            raise InterpError(f"{interp.Endpoint.NO_ACTIVATIONS} Here, name the local model with --reader.")
        return model

    def playing(self, role: str) -> Speaker:
        """The model in a role, which is the name of a `Role` setting. If that names none, the speaker plays it."""
        return self._named(self._name_in(role) or self._config.model)

    def require_answers_at_once(self, role: str) -> None:
        """Refuse an endpoint that this role names and that cannot be scored, before other work is paid for."""
        if not split_endpoint(self._name_in(role)):
            return
        model = self.playing(role)
        if isinstance(model, interp.Endpoint) and not model.can_skip_reasoning():
            raise InterpError(
                f"The {role} {model.name} reasons before it answers, even when asked not to, so its answers cannot be "
                f"scored. Serve it with reasoning off, or name another --{role}."
            )

    def release(self) -> None:
        """Free the local models that were loaded here, to make room for another. They load again when next asked for.

        One that the user passed stays, and so does one that the caller still refers to.
        """
        self._loaded = {
            name: model
            for name, model in self._loaded.items()
            if model is self._users_model or isinstance(model, interp.Endpoint)
        }
        self._weights_are_noted = False  # its files could change meanwhile
        gc.collect()
        torch.cuda.empty_cache()

    @property
    def concessions(self) -> set[str]:
        """What the endpoints did otherwise than they were asked."""
        endpoints = [model for model in self._loaded.values() if isinstance(model, interp.Endpoint)]
        return set().union(*(endpoint.concessions for endpoint in endpoints))

    def __repr__(self) -> str:
        return f"Cast({', '.join(f'{role}={name!r}' for role, name in self._name_by_role.items())})"

    def _name_in(self, role: str) -> str | None:
        if role not in self._name_by_role:
            raise InterpError(
                f"There is no role {role!r}. The roles are {', '.join(self._name_by_role)}. "
                f"To add it, give the config a setting `{role}: runs.Role = None`."
            )
        return self._name_by_role[role]

    def _named(self, name: str | None) -> Speaker:
        is_studied = name == studied_locally(self._config)
        if name not in self._loaded:
            model = self._load(name)
            if not is_studied and isinstance(model, interp.Model):
                self._folder.note_weights_in_role(str(name), model)
            self._loaded[name] = model
        model = self._loaded[name]
        if is_studied and isinstance(model, interp.Model) and not self._weights_are_noted:
            self._folder.note_weights(model)
            self._weights_are_noted = True
        return model

    def _load(self, name: str | None) -> Speaker:
        if address := split_endpoint(name):
            return interp.Endpoint(**address, **self._endpoint_options)
        changes: dict[str, Any] = {"model": name}
        if name != studied_locally(self._config):
            changes["revision"] = None
        if isinstance(self._config, ExperimentConfig):
            changes["reader"] = None
        return replace(self._config, **changes).load_model(**self._load_options)
