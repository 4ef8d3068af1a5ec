import pickle

from npusim.engine.cache import Allocation, L2Cache
from npusim.hardware import load_chip


def test_the_state_of_l2_does_not_grow_with_the_arrays_that_it_has_seen():
    cache, last = L2Cache(load_chip()), Allocation(1000, 2**16)
    for number in range(1, 1001):
        cache.place(Allocation(number, 2**16), dirty=0.5)
    for copy, most_bytes in ((cache.copy(), 2**22), (cache.copy([last]), 2**15)):
        parts = copy._resident.values()
        assert len(pickle.dumps(copy)) < most_bytes
        assert sum(r.present.sum() * r.slab_bytes for r in parts) == 1000 * 2**16
        assert sum(r.dirty.sum() * r.slab_bytes for r in parts) == 500 * 2**16
        assert copy._resident[last.number].present.all()
