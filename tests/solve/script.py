"""Steps for the scripted chat server."""

RIGHT = """\
import torch

def relu__default_kernel_impl(x):
    return torch.where(x < 0, 0, x)
"""
WRONG = RIGHT.replace("torch.where(x < 0, 0, x)", "x.abs()")


def says(text, prompt=100, cached=None, output=10, finish="stop"):
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    if cached is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return 200, {"choices": [choice]} | ({} if prompt is None else {"usage": usage})


def writes(code, **usage):
    return says(f"Here it is.\n```python\n{code}```\n", **usage)


def fails(status, message="no"):
    return status, {"error": {"message": message}}
