"""Requests to an endpoint, through the official client."""

import math
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from interp.errors import InterpError, InterpWarning, at_row, require_extra
from interp.progress import progress_bar

Prompt = str | Sequence[Mapping[str, Any]]

_FLOOR = -9000  # OpenAI writes -9999 for a token whose log-probability it does not give
_DISPENSABLE = {
    "logprobs": "log-probabilities, so options are estimated by sampling",
    "seed": "a seed, so its samples cannot be repeated",
    "chat_template_kwargs": "the switch for reasoning, so the model reasons as it does by default",
}


@dataclass(frozen=True)
class Reply:
    """One completion. `top` has the likeliest first tokens, and is `None` if the endpoint did not list them."""

    text: str
    reasoning: str | None
    finish_reason: str
    logprobs: list[float]
    top: dict[str, float] | None


class Client:
    """Learns which optional parameters the endpoint refuses, and does without them from then on."""

    def __init__(self, name: str, url: str, key_variable: str, concurrency: int, timeout: float, retries: int) -> None:
        self._openai = require_extra("openai", "endpoint")
        self._name, self._url, self._key_variable, self._concurrency = name, url, key_variable, concurrency
        self._key = os.environ.get(key_variable, "").strip()
        self._client = self._openai.OpenAI(
            base_url=url, api_key=self._key or "none", timeout=timeout, max_retries=retries
        )
        self._refused: set[str] = set()
        self._lock = threading.Lock()

    def map(self, work: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], *, progress: bool) -> list[Any]:
        """`work(*job)` for each job, a few at once. A job starts with its row. After a failure no more are started."""
        failed = threading.Event()

        def attempt(job: tuple[Any, ...]) -> Any:
            try:
                with at_row(job[0]):
                    return None if failed.is_set() else work(*job)
            except BaseException:
                failed.set()
                raise

        pool, results = ThreadPoolExecutor(self._concurrency), []
        try:
            with progress_bar(len(jobs), "Requesting", "request", enabled=progress) as bar:
                for result in pool.map(attempt, jobs):
                    results.append(result)
                    bar.update()
        finally:
            failed.set()
            pool.shutdown(wait=False, cancel_futures=True)
        return results

    def complete(self, prompt: Prompt, parameters: Mapping[str, Any]) -> Reply:
        """A string goes to /completions, and a chat to /chat/completions."""
        while True:
            body = self._body(prompt, parameters)
            try:
                path = "/completions" if isinstance(prompt, str) else "/chat/completions"
                body |= {"model": self._name, "prompt" if isinstance(prompt, str) else "messages": prompt}
                return _read(self._client.post(path, cast_to=object, body=body)["choices"][0])
            except self._openai.APIStatusError as error:
                if not (error.status_code in (400, 403, 422) and self._do_without(error.message, body)):
                    hint = f" The key is read from {self._key_variable}." if error.status_code in (401, 403) else ""
                    raise self._error(f"answered {error.message}", hint) from None
            except self._openai.APIError as error:
                raise self._error(
                    f"does not answer ({error.message})", " Check that it is up, or allow more time."
                ) from None
            except (ValueError, LookupError, TypeError, AttributeError):
                raise self._error("sent a reply that is not a completion", " The URL usually ends in /v1.") from None

    def _body(self, prompt: Prompt, parameters: Mapping[str, Any]) -> dict[str, Any]:
        body = {name: value for name, value in parameters.items() if value is not None and name not in self._refused}
        if any((parameters.get("chat_template_kwargs") or {}).values()):
            body["chat_template_kwargs"] = parameters["chat_template_kwargs"]
        if "max_tokens" in self._refused:
            body["max_completion_tokens"] = parameters["max_tokens"]
        if "logprobs" in body and not isinstance(prompt, str):
            body |= {"logprobs": True, "top_logprobs": body["logprobs"]}
        return body

    def _do_without(self, message: str, body: Mapping[str, Any]) -> bool:
        """Whether the refusal names a parameter that can be left out or renamed. A wish for reasoning cannot."""
        wanted = any(body.get("chat_template_kwargs", {}).values())
        names = [name for name in _DISPENSABLE if name in message and not (wanted and name == "chat_template_kwargs")]
        names += ["max_tokens"] if "max_completion_tokens" in message and "supported" in message.lower() else []
        names = [name for name in names if name in body]
        with self._lock:
            for name in set(names) & set(_DISPENSABLE) - self._refused:
                warnings.warn(f"{self._url} refuses {_DISPENSABLE[name]}.", InterpWarning, stacklevel=2)
            self._refused.update(names)
        return bool(names)

    def _error(self, problem: str, hint: str) -> InterpError:
        problem = problem.replace(self._key, "[the key]") if self._key else problem
        return InterpError(f"the endpoint {self._url} {' '.join(problem.split())[:400].rstrip('.')}.{hint}")


def _read(choice: Mapping[str, Any]) -> Reply:
    message, given = (
        choice["message"] if "text" not in choice else {"content": choice["text"]},
        choice.get("logprobs") or {},
    )
    if tokens := given.get("content"):
        logprobs = [token["logprob"] for token in tokens]
        top = [(entry["token"], entry["logprob"]) for entry in tokens[0].get("top_logprobs") or []]
    else:
        logprobs, top = (
            given.get("token_logprobs") or [],
            list(((given.get("top_logprobs") or [None])[0] or {}).items()),
        )
    listed: dict[str, float] = {}
    for token, logprob in top:
        if _is_known(logprob):  # two tokens can spell the same text
            listed[token] = math.log(math.exp(listed.get(token, -math.inf)) + math.exp(max(logprob, -700)))
    return Reply(
        str(message.get("content") or message.get("refusal") or ""),
        message.get("reasoning_content") or message.get("reasoning") or None,
        str(choice.get("finish_reason") or "stop"),
        list(map(float, logprobs)) if all(map(_is_known, logprobs)) else [],
        listed or None,
    )


def _is_known(logprob: Any) -> bool:
    return isinstance(logprob, int | float) and logprob > _FLOOR
