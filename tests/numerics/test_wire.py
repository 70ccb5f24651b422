import pytest
import torch

from kerneljudge.process import wire


def test_layout_and_shared_memory_survive():
    base = torch.arange(24.0).view(4, 6)
    sent = (base.t(), base[1:, ::2], base[0].expand(3, 6), {"k": [1, None, 2j, torch.half]})
    *views, rest = wire.loads(wire.dumps(sent))
    for got, due in zip(views, sent, strict=False):
        assert torch.equal(got, due)
        assert (got.stride(), got.storage_offset()) == (due.stride(), due.storage_offset())
    assert len({view.untyped_storage().data_ptr() for view in views}) == 1
    assert rest == sent[-1]


def test_only_plain_values_travel():
    class Lazy(torch.Tensor):
        pass

    for value in (object(), torch.ones(2).as_subclass(Lazy), torch.ones(2, device="meta")):
        with pytest.raises(wire.NotPlain):
            wire.pack(value)


@pytest.mark.parametrize(
    "layout",
    [
        [0, "torch.float32", 0, [1 << 40], [1], False, False, True],
        [7, "torch.float32", 0, [1], [1], False, False, True],
        [0, "os.system", 0, [1], [1], False, False, True],
        [0, "torch.float32", 0, [2], [-1], False, False, True],
    ],
)
def test_a_forged_layout_is_refused(layout):
    with pytest.raises(wire.NotPlain):
        wire.unpack({"tensor": layout}, [torch.zeros(8, dtype=torch.uint8)])
