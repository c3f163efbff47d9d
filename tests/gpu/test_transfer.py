"""Small calls take the CPU copy: one packed transfer each way."""

import io

import pytest
import torch

import boxcull
from boxcull import _gpu
from boxcull._gpu import transfer
from tests.gpu.samples import ids, piles


@pytest.fixture
def copies(put, monkeypatch):
    """The size in bytes of each tensor that is copied to the host."""
    log = []

    def cpu(tensor, copy=torch.Tensor.cpu):
        log.append(tensor.nbytes)
        return copy(tensor).clone()

    monkeypatch.setattr(torch.Tensor, "cpu", cpu)
    return log


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_columns_of_any_width_and_stride_share_one_transfer(put, copies, count, dtype):
    table = put(piles(count, scale=0.1)[0]).to(dtype).requires_grad_()
    given = [table[:, 0] > 0, table, table[:, 2], table[:, 3].long()]
    moved = _gpu.to_host(*given, None, "other")
    assert copies == [sum(tensor.nbytes for tensor in given)]
    assert moved[4:] == [None, "other"]
    for copy, tensor in zip(moved, given, strict=False):
        assert (copy.dtype, copy.tolist()) == (tensor.dtype, tensor.tolist())
        assert copy.data_ptr() != tensor.data_ptr()


def test_a_small_call_makes_one_transfer(put, copies, monkeypatch):
    monkeypatch.setenv("BOXCULL_GPU", "auto")
    arrays = [*piles(20), ids([0, 1], 20), ids([3, 4], 20, seed=2)]
    boxes, scores, labels, image_ids = tensors = list(map(put, arrays))
    found = boxcull.soft_nms(boxes, scores, labels=labels, image_ids=image_ids)
    overlaps = boxcull.iou(boxes, boxes[:3])
    assert copies == [sum(tensor.nbytes for tensor in tensors), 23 * 16]

    expected = boxcull.soft_nms(*arrays[:2], labels=arrays[2], image_ids=arrays[3])
    assert [part.tolist() for part in found] == [part.tolist() for part in expected]
    assert overlaps.tolist() == boxcull.iou(arrays[0], arrays[0][:3]).tolist()
    assert {part.device for part in (*found, overlaps)} == {boxes.device}


def test_large_and_empty_tensors_are_not_packed(put, copies, monkeypatch):
    monkeypatch.setattr(transfer, "_MOST_BYTES_TO_PACK", 100)
    for count in (0, 6):
        given = list(map(put, piles(count)))
        assert list(map(id, _gpu.to_host(*given))) == list(map(id, given))
    assert copies == []


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_result_comes_back_as_independent_tensors(put, count):
    given = torch.arange(count), torch.rand(count).bfloat16()
    like = put([0])
    picks, scores = _gpu.to_device(like, *given)
    for copy, tensor in zip((picks, scores), given, strict=True):
        assert (copy.device, copy.dtype) == (like.device, tensor.dtype)
        assert copy.tolist() == tensor.tolist()
    torch.save((picks, scores), io.BytesIO())
