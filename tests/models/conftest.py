import pytest


@pytest.fixture
def kernels(tmp_path):
    """A kernel folder, from each operator's lambda."""

    def write(folder="kernels", **lambdas):
        for name, text in lambdas.items():
            (tmp_path / folder / name).mkdir(parents=True, exist_ok=True)
            source = f"import torch\naten = torch.ops.aten\n{name}_kernel_impl = lambda {text}\n"
            (tmp_path / folder / name / f"{name}_implementation.py").write_text(source)
        return tmp_path / folder

    return write
