"""Reading in two lanes, which torch's having an even number of threads allows."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.instruments.models import ASKED, assert_plain, read, tiny
from tests.support.servers import wait_for
from tracker import TrackerError
from tracker.engine.readers import lanes, tree
from tracker.engine.readers.base import Asking
from tracker.engine.readers.local import Local

MANY = [
    ASKED[0]._replace(item_id=str(i), message=f"{i} is a number. " * (4 + i % 5)) for i in range(17)
]


@pytest.fixture(autouse=True)
def two_threads_and_small_packs(monkeypatch):
    monkeypatch.setitem(tree._SIZES, "cpu", (150, 16))
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("architecture", tree.ARCHITECTURES)
def test_two_lanes_read_each_question_once_as_a_plain_pass_does(architecture):
    pair, threads = tiny(architecture), []
    pair[0].register_forward_pre_hook(lambda *_: threads.append(torch.get_num_threads()))
    readings = read(pair, MANY)
    assert len(threads) > 4 and set(threads) == {1}
    assert sorted(int(reading.item_id) for reading in readings) == list(range(17))
    for reading, alone in zip(readings, read(pair, MANY, batch_size=17), strict=True):
        assert reading[:6] == alone[:6] and reading.lp == pytest.approx(alone.lp, abs=1e-4)
    assert_plain(pair, readings[::16])


def test_the_callers_threads_and_model_are_as_they_were_between_packs():
    model, tokenizer = tiny()
    own = model.config._attn_implementation
    for _ in Local(model, tokenizer).read(MANY, Asking()):
        with ThreadPoolExecutor() as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
        assert model.config._attn_implementation == own


def test_lanes_share_the_weights_and_the_work_and_only_where_that_repays():
    def shares(questions, model, batch_size=None):
        return [len(part) for _, part in lanes.share_out(model, questions, batch_size)]

    model = tiny()[0]
    uneven = {i: ((i,) * (100 if i < 2 else 20), [(1,)]) for i in range(12)}
    assert shares(uneven, model) == [2, 10]
    first, second = (grown._model for grown, _ in lanes.share_out(model, uneven, None))
    assert first.lm_head is not second.lm_head and first.lm_head.weight is second.lm_head.weight

    assert shares(uneven, model, batch_size=4) == [12]
    assert shares({0: ((0,) * 400, [(1,)])}, model) == [1]
    assert shares({i: ((i,) * 10, [(1,)]) for i in range(12)}, model) == [12]
    assert shares({i: ((0,) * 300 + (i,) * 10, [(1,)]) for i in range(12)}, model) == [12]
    assert shares(uneven, tiny()[0].to(torch.bfloat16)) == [12]
    torch.set_num_threads(3)
    assert shares(uneven, model) == [12]


def test_a_lane_that_runs_out_of_memory_is_explained():
    def fail(module, inputs):
        if module is not model:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    model, tokenizer = tiny()
    model.register_forward_pre_hook(fail)
    with pytest.raises(TrackerError, match=r"Lower reader\.batch_size"):
        read((model, tokenizer), MANY)
    assert torch.get_num_threads() == 2


def test_ctrl_c_ends_both_lanes_within_their_layer(monkeypatch, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    model, tokenizer = tiny()
    abandoned, reached, abandon = [], [], tree.Tree.abandon
    both_began = threading.Barrier(
        2, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT), timeout=60
    )

    def linger(*_):
        both_began.wait()
        wait_for(lambda: len(abandoned) == 2)

    monkeypatch.setattr(tree.Tree, "abandon", lambda self: abandoned.append(abandon(self)))
    model.model.layers[0].register_forward_pre_hook(linger)
    model.model.layers[1].register_forward_pre_hook(lambda *_: reached.append(1))
    with pytest.raises(KeyboardInterrupt):
        read((model, tokenizer), MANY)
    assert len(abandoned) == 2 and not reached and torch.get_num_threads() == 2
