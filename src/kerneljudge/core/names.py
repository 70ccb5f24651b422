"""The ways in which a user may spell a task's name."""


def short_name(name: str) -> str:
    """`relu` for `aten.relu.default`."""
    bare = name.strip().removeprefix("torch.ops.").removeprefix("aten.").removeprefix("aten::")
    return bare.removesuffix(".default")


def spellings(name: str) -> tuple[str, ...]:
    """The stored names that `name` may stand for."""
    return name, f"aten.{short_name(name)}", f"aten.{short_name(name)}.default"
