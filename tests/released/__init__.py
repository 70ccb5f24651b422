"""What was released: flags, JSON keys and signatures. `interface.json` only ever grows."""

import json
from pathlib import Path


def interface():
    return json.loads(Path(__file__).with_name("interface.json").read_text(encoding="utf-8"))


def key_paths(value, path=""):
    """Every key of a document, as `tasks.failures.case`."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path)}
    if not isinstance(value, dict):
        return set()
    inner = (key_paths(item, f"{path}{key}.") for key, item in value.items())
    return {f"{path}{key}" for key in value}.union(*inner)


def lost_keys(command, document):
    """Those that the command printed when it was released, and prints no more."""
    return sorted(set(interface()["keys"][command]) - key_paths(document))
