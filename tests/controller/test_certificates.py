"""Renewal over time, against an API server that only stores two objects."""

import asyncio
import base64
import copy
from datetime import timedelta

import pytest

from compilecache.controller import authority, certificates
from compilecache.controller.certificates import Certificates
from compilecache.controller.config import Config


class Objects:
    def __init__(self):
        self.secret, self.webhooks = {"metadata": {}}, {"webhooks": [{"clientConfig": {}}, {"clientConfig": {}}]}

    async def get(self, path, kind):
        return copy.deepcopy(self.secret if "secrets" in path else self.webhooks)

    async def replace(self, path, body):
        setattr(self, "secret" if "secrets" in path else "webhooks", body)

    @property
    def trusted(self):
        [bundle] = {webhook["clientConfig"]["caBundle"] for webhook in self.webhooks["webhooks"]}
        return base64.b64decode(bundle)


@pytest.fixture
def objects(monkeypatch):
    monkeypatch.setattr(certificates, "_TRUST_SPREADS_IN", 0)
    return Objects()


def replica(objects, own=True):
    return Certificates(objects, Config("ns", "service", "webhooks", "secret", own, "agent"))


def test_an_ageing_authority_is_replaced_and_trusted_only_for_the_overlap(objects, monkeypatch):
    operator = replica(objects)
    with monkeypatch.context() as ageing:
        ageing.setattr(authority, "_AUTHORITY_LIFE", timedelta(minutes=1))
        asyncio.run(operator.step())
    old = operator.authority
    for _ in range(2):
        asyncio.run(operator.step())
    assert operator.authority != old
    assert old.strip() in objects.trusted
    assert operator.authority in objects.trusted

    monkeypatch.setattr(certificates, "_OVERLAP", 0)
    asyncio.run(operator.step())
    assert objects.trusted == operator.authority


def test_a_second_replica_adopts_the_first_ones_authority(objects):
    replicas = [replica(objects), replica(objects)]
    for operator in replicas:
        asyncio.run(operator.step())
    assert {operator.authority for operator in replicas} == {objects.trusted}
    assert replicas[0].peer_token == replicas[1].peer_token != replica(objects).peer_token


def test_a_given_secret_that_lacks_a_file_names_it_and_the_replica_stays_unready(objects):
    operator = replica(objects, own=False)
    objects.secret["data"] = {"tls.crt": "eA==", "tls.key": "eA=="}
    with pytest.raises(ValueError, match=r"Secret secret lacks ca\.crt"):
        asyncio.run(operator.step())
    assert not operator.is_trusted
