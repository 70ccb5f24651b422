"""Telling secrets by their names, so that they are never stored, shown or sent."""

import re

MASK = "***"
_NAME = re.compile(r"key|token|secret|passw|passphrase|credential|auth|cookie", re.IGNORECASE)
# Narrower, since a kernel's own data and variables are often called `keys` or `token_ids`.
_FILE = re.compile(
    r"secret|passw|credential|service.?account|(api|access|private).?(key|token)|^id_(rsa|ec|ed)"
    r"|(^|[_.-])(auth|token|key)\.(json|txt|ya?ml|toml)$|\.(env|pem|key|p12|pfx)$",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(
    r"""((?:secret|passw(?:or)?d|token|(?:api|access|secret|private).?key|authorization)
    ["'\]]*\s*(?::\s*str\s*=|[:=])\s*["'])[^"'\n]{6,}(?=["'])""",
    re.IGNORECASE | re.VERBOSE,
)
_IN_ADDRESS = re.compile(r"(?<=://)[^/@\s\"']+(?=@)")


def looks_secret(name: str) -> bool:
    """Whether an environment variable or a setting of this name may hold a secret."""
    return _NAME.search(name) is not None


def is_secret_file(name: str) -> bool:
    return _FILE.search(name) is not None


def masked(text: str) -> str:
    """Without the quoted values of names such as `api_key`, or the login of any URL."""
    return _IN_ADDRESS.sub(MASK, _ASSIGNED.sub(rf"\1{MASK}", text))
