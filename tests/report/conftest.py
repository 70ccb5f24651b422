from study.conftest import command

__all__ = ["command"]
