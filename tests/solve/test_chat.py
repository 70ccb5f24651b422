"""What real endpoints do to a request."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import pytest
from solve.script import fails, says

from kerneljudge.api.judge.replies import last_code_block
from kerneljudge.solve.chat import Chat, ServerFailure, read_tokens
from kerneljudge.solve.options import Access
from kerneljudge.solve.study import Model


def ask(url, max_tokens=None, prompt="?", **access):
    async def asked():
        chat = Chat(Model("m", id="m", base_url=url), Access(**access), max_tokens)
        try:
            return await chat.ask([{"role": "user", "content": prompt}], None)
        finally:
            await chat.close()

    return asyncio.run(asked())


def test_a_reply_that_trickles_in_is_given_up(endpoint):
    # A first request imports enough to use up the limit before it connects.
    endpoint.script = [says("ready")]
    ask(endpoint.url, retries=0)
    begun = threading.Event()

    def trickle(listener):
        with listener.accept()[0] as client, suppress(OSError):
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 400\r\n\r\n")
            begun.set()
            for _ in range(400):
                client.sendall(b" ")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        threading.Thread(target=trickle, args=[listener], daemon=True).start()
        with pytest.raises(ServerFailure, match="in time"):
            ask(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", request_timeout=2, retries=0)
    assert begun.is_set()


def test_a_reply_that_is_cut_short_is_asked_for_again(endpoint):
    endpoint.script = [(200, '{"choices": [{"mess'), says("whole")]
    assert ask(endpoint.url, retries=1).text == "whole"


def test_a_reasoning_model_gets_its_own_name_for_the_limit(endpoint):
    refusal = fails(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    endpoint.script = [lambda body: refusal if "max_tokens" in body else says("thought")]
    assert ask(endpoint.url, max_tokens=99, retries=0).text == "thought"
    assert endpoint.requests[-1]["max_completion_tokens"] == 99


def test_a_prompt_that_the_server_cut_short_is_too_long(endpoint):
    endpoint.script = [says("an answer to half of it", prompt=2048, output=9)]
    assert ask(endpoint.url, prompt="x = 1\n" * 1000).tokens.total == 2057
    with pytest.raises(ServerFailure, match="read only 2048 tokens") as raised:
        ask(endpoint.url, prompt="x = 1\n" * 5000)
    assert raised.value.maybe_too_long and raised.value.billed.charged == 2057


def test_reasoning_that_only_the_total_counts_is_output():
    usage = {"prompt_tokens": 200, "completion_tokens": 18, "total_tokens": 623}
    assert read_tokens(usage).output == 423


@pytest.mark.parametrize("after", ["bash\nX=1\n```", "\npip install torch\n```", "text\nok"])
def test_a_block_after_the_kernel_that_is_not_python(after):
    assert last_code_block(f"```python\nx = 1\n```\nThen:\n```{after}", truncated=True) == "x = 1\n"
