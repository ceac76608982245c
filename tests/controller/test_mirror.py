import asyncio

from compilecache.controller.mirror import Mirror


def body(name, version):
    return {"metadata": {"namespace": "ns", "name": name}, "version": version}


def test_a_listing_drops_what_the_watch_missed_and_never_undoes_what_it_saw():
    mirror = Mirror(lambda found: (found["metadata"]["name"], found["version"]), lambda *_: None)
    for name in ("gone unseen", "updated", "deleted"):
        mirror.observe(body(name, 1))

    async def listing():
        mirror.observe(body("updated", 3))
        mirror.observe(body("deleted", 3), deleted=True)
        mirror.observe(body("created", 3))
        for name in ("updated", "deleted", "new unseen"):
            yield body(name, 2)

    asyncio.run(mirror.resync(listing()))
    assert dict(mirror.everything()) == {"updated": 3, "created": 3, "new unseen": 2}
