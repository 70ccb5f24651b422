import pytest
import torch


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture(autouse=True)
def own_builds(builds, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(builds))


NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, NO_GPU])])
def device(request):
    """The executor, and a real GPU where there is one. Both are held to the same values."""
    return request.param
