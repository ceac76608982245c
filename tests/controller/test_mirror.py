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


def test_an_object_that_cannot_be_read_stops_nothing():
    mirror = Mirror(lambda found: 1 / found["version"], lambda *_: None)

    async def listing():
        for version in (0, 1):
            yield body(str(version), version)

    asyncio.run(mirror.resync(listing()))
    assert mirror.everything() == [1]
