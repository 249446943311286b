import itertools

from hypothesis import given
from hypothesis import strategies as st

from rewarm.compiler.passes.memory import ALIGNMENT, Lifetime, largest_live_set, place

lifetimes = st.lists(
    st.builds(
        lambda size, first, length: Lifetime(size, first, first + length),
        st.integers(1, 4000),
        st.integers(0, 20),
        st.integers(0, 8),
    ),
    max_size=40,
)


@given(lifetimes, st.sampled_from([4096, 10_000, 2**30]))
def test_arrays_that_are_alive_together_never_overlap(arrays, slab_limit):
    placement = place(arrays, slab_limit)
    assert max(placement.slabs, default=0) <= slab_limit
    assert sum(placement.slabs) >= largest_live_set(arrays)
    for array, slot in zip(arrays, placement.slots, strict=True):
        assert slot.offset % ALIGNMENT == 0
        assert slot.offset + array.size <= placement.slabs[slot.slab]
    for (one, here), (other, there) in itertools.combinations(zip(arrays, placement.slots, strict=True), 2):
        if one.first <= other.last and other.first <= one.last and here.slab == there.slab:
            assert here.offset + one.size <= there.offset or there.offset + other.size <= here.offset


def test_a_chain_needs_room_for_two():
    assert place([Lifetime(1024, at, at + 1) for at in range(30)], 2**30).slabs == (2048,)
