"""Asking an OpenAI-compatible endpoint. The key goes no further than this module."""

import asyncio
import os
from http import HTTPStatus
from typing import Annotated, Any

import msgspec
import openai

from kerneljudge.errors import InputError
from kerneljudge.solve.budget import estimate
from kerneljudge.solve.options import DEFAULT_KEY_VARIABLE, Access
from kerneljudge.solve.study import Model
from kerneljudge.store.episodes import Reply, Tokens

Messages = list[dict[str, str]]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
_NO_KEY = "none"  # the client insists on one, and local servers ignore it
_SHORTEST_SECRET = 6  # local servers are given words such as EMPTY, which code may hold too
_REFUSALS, _TOO_LONG = (401, 402, 403, 404, 405), (400, 413, 422)
# No tokenizer gets so many characters a token out of code, and no context is shorter than this.
_MOST_CHARACTERS_A_TOKEN, _LEAST_CONTEXT = 8, 1024


class ServerFailure(Exception):
    """No answer came, through no fault of the model."""

    def __init__(self, reason: str, status: int | None = None, transient: bool = False) -> None:
        super().__init__(reason)
        self.billed: Reply | None = None
        self.transient = transient  # the client has not tried again, and that may help
        self.refused = status in _REFUSALS  # a wrong key, address or model: asking again is futile
        self.maybe_too_long = status in _TOO_LONG


class _Details(msgspec.Struct):
    cached_tokens: _Count | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: _Count
    completion_tokens: _Count
    total_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: _Count | None = None  # DeepSeek's spelling


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None


def characters(messages: Messages) -> int:
    return sum(len(message["content"]) for message in messages)


def read_tokens(usage: Any) -> Tokens | None:
    """Read a usage report, or give None. No prompt is empty, so zeros are a placeholder."""
    try:
        report = msgspec.convert(usage, _Usage, strict=False)
    except msgspec.ValidationError:
        return None
    details = report.prompt_tokens_details or _Details()
    cached = details.cached_tokens or report.prompt_cache_hit_tokens or 0
    if not report.prompt_tokens or cached > report.prompt_tokens:
        return None
    # Some servers count reasoning only in the total.
    output = max(report.completion_tokens, (report.total_tokens or 0) - report.prompt_tokens)
    return Tokens(report.prompt_tokens - cached, cached, output)


class Chat:
    """The client retries rate limits and server errors, and honours Retry-After."""

    def __init__(self, model: Model, access: Access, max_tokens: int | None) -> None:
        self._model, self._key = model, _read_key(model.api_key_env)
        self._request = ({"max_tokens": max_tokens} if max_tokens else {}) | model.request
        self._timeout, self._retries = access.request_timeout, access.retries
        self._client = openai.AsyncOpenAI(
            base_url=model.base_url,
            api_key=self._key,
            timeout=openai.Timeout(access.request_timeout, connect=min(access.request_timeout, 10)),
            max_retries=access.retries,
        )

    @property
    def longest_reply(self) -> int | None:
        limit = self._request.get("max_completion_tokens") or self._request.get("max_tokens")
        return limit if isinstance(limit, int) else None

    async def ask(self, messages: Messages, temperature: float | None) -> Reply:
        retries = self._retries
        while True:
            sent = self._request
            try:
                return await self._ask_once(messages, temperature)
            except ServerFailure as failure:
                if "max_tokens" in sent and "max_completion_tokens" in str(failure):
                    # Reasoning models take only the newer name, which older servers ignore.
                    renamed = {"max_tokens": "max_completion_tokens"}
                    self._request = {renamed.get(key, key): value for key, value in sent.items()}
                elif failure.transient and retries:
                    retries -= 1
                else:
                    raise

    async def _ask_once(self, messages: Messages, temperature: float | None) -> Reply:
        body = self._request | ({} if temperature is None else {"temperature": temperature})
        try:
            # The client's own time-out starts again with every byte that arrives.
            async with asyncio.timeout(self._timeout):
                # Raw, because the client does not validate what a server sends.
                response = await self._client.chat.completions.with_raw_response.create(
                    model=self._model.id,
                    messages=messages,  # type: ignore[arg-type]
                    extra_body=body,
                )
        except TimeoutError:
            raise self._failure("did not answer in time", transient=True) from None
        except openai.APIStatusError as error:
            status = error.status_code
            raise self._failure(f"answered {status}: {error.response.text}", status) from None
        except openai.APITimeoutError:
            raise self._failure("did not answer in time") from None
        except openai.APIError as error:
            raise self._failure(f"could not be reached: {error.__cause__ or error}") from None
        return self._read(response.content, characters(messages))

    async def close(self) -> None:
        await self._client.close()

    def _read(self, content: bytes, asked: int) -> Reply:
        try:
            completion = msgspec.json.decode(content.decode(errors="replace"), type=_Completion)
        except (msgspec.DecodeError, RecursionError) as error:
            raise self._failure(f"sent no chat completion ({error})", transient=True) from None
        choice = (completion.choices or [_Choice()])[0]
        said = (choice.message and choice.message.content) or ""
        text = self._scrubbed(said if isinstance(said, str) else "".join(p.text for p in said))
        tokens = read_tokens(completion.usage)
        charged = tokens.total if tokens else estimate(asked + len(text))
        reply = Reply(text, tokens, charged, choice.finish_reason == "length")
        if choice.message is None or choice.finish_reason in ("error", "abort"):
            failure = self._failure(f"gave up: {completion.error or 'it sent no whole reply'}")
            failure.billed = reply if tokens else None
            raise failure
        # Ollama cuts a prompt that passes its context, and answers as if it had read it all.
        read = tokens.fresh_input + tokens.cached_input if tokens else 0
        if _LEAST_CONTEXT <= read < asked / _MOST_CHARACTERS_A_TOKEN:
            cut = f"read only {read} tokens of {asked} characters. Give the model a longer context"
            failure = self._failure(cut, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            failure.billed = reply
            raise failure
        return reply

    def _failure(
        self, what: str, status: int | None = None, transient: bool = False
    ) -> ServerFailure:
        words = " ".join(self._scrubbed(what).split())[:300]
        return ServerFailure(f"{self._model.base_url} {words}", status, transient)

    def _scrubbed(self, text: str) -> str:
        """Take the key out of a server's text, since servers repeat one that they refuse."""
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text


def _read_key(variable: str | None) -> str:
    key = os.environ.get(variable or DEFAULT_KEY_VARIABLE, "").strip()
    if variable and not key:
        # Its value is not repeated, in case it is the key itself.
        raise InputError("--api-key-env names an environment variable that is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable or DEFAULT_KEY_VARIABLE} holds characters that no key has.")
    return key or _NO_KEY
