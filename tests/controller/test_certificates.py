"""Renewal over time, against an API server that only stores two objects."""

import base64
import copy
from datetime import timedelta

import pytest

from compilecache.kube import authority
from compilecache.kube.certificates import Certificates
from compilecache.protocol.chart import Config
from tests.simulation.clock import VirtualClock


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
def objects():
    return Objects()


@pytest.fixture
def clock():
    with VirtualClock() as clock:
        yield clock


def replica(objects, clock, own=True):
    return Certificates(objects, Config("ns", "service", "webhooks", "secret", own, "agent"), clock)


def test_an_ageing_authority_is_replaced_and_trusted_only_for_the_overlap(objects, clock, monkeypatch):
    operator = replica(objects, clock)
    with monkeypatch.context() as ageing:
        ageing.setattr(authority, "_AUTHORITY_LIFE", timedelta(minutes=1))
        clock.run(operator.step())
    old = operator.authority
    for _ in range(2):
        clock.run(operator.step())
    assert operator.authority != old
    assert old.strip() in objects.trusted
    assert operator.authority in objects.trusted

    clock.sleep(121)
    clock.run(operator.step())
    assert objects.trusted == operator.authority


def test_a_second_replica_adopts_the_first_ones_authority(objects, clock):
    replicas = [replica(objects, clock), replica(objects, clock)]
    for operator in replicas:
        clock.run(operator.step())
    assert {operator.authority for operator in replicas} == {objects.trusted}
    assert replicas[0].peer_token == replicas[1].peer_token != replica(objects, clock).peer_token


def test_a_given_secret_that_lacks_a_file_names_it_and_the_replica_stays_unready(objects, clock):
    operator = replica(objects, clock, own=False)
    objects.secret["data"] = {"tls.crt": "eA==", "tls.key": "eA=="}
    with pytest.raises(ValueError, match=r"Secret secret lacks ca\.crt"):
        clock.run(operator.step())
    assert not operator.is_trusted


def test_a_replica_that_has_been_out_of_touch_for_a_minute_is_unready_until_it_has_looked_again(objects, clock):
    operator = replica(objects, clock)
    clock.run(operator.step())
    clock.sleep(59)
    assert operator.is_trusted
    clock.sleep(2)
    assert not operator.is_trusted
    clock.run(operator.step())
    assert operator.is_trusted
