"""The threads that run models are shared fairly."""

import asyncio
import threading

from jevfilter._util.cores import charge_to, offload


async def test_a_flood_of_long_texts_leaves_room_for_short_ones_and_for_others():
    gate, started = threading.Event(), []

    def hold(number):
        started.append(number)
        gate.wait()

    try:
        charge_to("noisy", 100_000)
        held = [offload(hold, number, count=2) for number in range(50)]
        for tenant, characters in (("noisy", 10), ("quiet", 10), ("quiet", 100_000)):
            charge_to(tenant, characters)
            assert await asyncio.wait_for(offload(len, "text", count=2), 20) == 4
        for waiting in held[10:]:
            waiting.cancel()
        await asyncio.sleep(0)
        assert len(started) <= 2
    finally:
        gate.set()
    await asyncio.gather(*held[:10])
    assert sorted(started) == list(range(10))


async def test_tenants_take_turns():
    gate, order, jobs = threading.Event(), [], []
    for tenant in "abc":  # These fill the thread, and the spare ones.
        charge_to(tenant)
        jobs.append(offload(gate.wait, count=1))
    for tenant in "d" * 50 + "e":
        charge_to(tenant)
        jobs.append(offload(order.append, tenant, count=1))
    gate.set()
    await asyncio.gather(*jobs)
    assert order.index("e") < 25
