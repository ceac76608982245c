"""A store that fails for some seconds costs a pod those seconds, and not its cache."""

import socket

import pytest

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends import address
from compilecache.store.backends.folder import FolderBackend
from compilecache.store.backends.interface import TransientError
from compilecache.store.backends.retry import LONGEST_OUTAGE, Retrying
from hack.testbed.proxy import Proxy
from tests.helpers import Faulty, Fleet, kernels, noise


class SkippingClock:
    time = 0.0

    def monotonic(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


def failing(fleet, seconds, error=TransientError, only=None):
    """A backend that fails for the first seconds of its clock."""
    clock = SkippingClock()

    def fail(operation, *_):
        if clock.time < seconds and only in (None, operation):
            raise error(ErrorReason.STORE_UNAVAILABLE, "busy")

    return Retrying(Faulty(FolderBackend(str(fleet.store)), fail), LONGEST_OUTAGE, clock), clock


@pytest.mark.parametrize("operation", ["blobs", "mark", "put"])
def test_a_save_outlasts_an_outage_of_19_seconds(fleet, operation):
    backend, clock = failing(fleet, 19, only=operation)
    assert (fleet.pod(kernels("a"), backend=backend).save().status, clock.time >= 19) == ("saved", True)
    assert fleet.warm_pod().files == kernels("a")


@pytest.mark.parametrize("operation", ["blobs", "read"])
def test_a_load_does(fleet, operation):
    fleet.pod(kernels("a")).save()
    assert fleet.warm_pod(backend=failing(fleet, 19, only=operation)[0]).files == kernels("a")


def test_a_longer_one_costs_20_seconds_however_many_requests_meet_it(fleet):
    backend, clock = failing(fleet, 1000)
    pod = fleet.pod(kernels("a"), backend=backend)
    assert [result.reason for result in (pod.load(), pod.save(), pod.save())] == ["StoreUnavailable"] * 3
    assert clock.time == pytest.approx(20)


def test_a_fault_that_cannot_pass_costs_no_time(fleet):
    backend, clock = failing(fleet, 1000, CacheError)
    assert (fleet.pod(backend=backend).load().reason, clock.time) == ("StoreUnavailable", 0)


def answer(status, code):
    body = f"<Error><Code>{code}</Code></Error>"
    return f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def refusing(proxy, times, refusal, is_meant=lambda request: True):
    """Returns the requests that were refused."""
    refused = []

    def fault(data, is_answer):
        if not is_answer and len(refused) < times and is_meant(data):
            refused.append(data)
            return refusal
        return None

    proxy.fault = fault
    return refused


@pytest.mark.parametrize("refusal", [answer("503 Service Unavailable", "SlowDown"), answer("429 Slow", ""), "drop"])
def test_a_bucket_that_refuses_five_times_is_used(s3, tmp_path, refusal):
    with Proxy(s3.endpoint).running() as proxy:
        fleet = Fleet(tmp_path, s3.url(endpoint=proxy.endpoint))
        fleet.pod(kernels("a")).save()
        refused = refusing(proxy, 5, refusal)
        assert (fleet.warm_pod().files, len(refused)) == (kernels("a"), 5)


def test_a_part_of_a_large_layer_is_sent_again(s3, tmp_path):
    large = {"inductor/large": noise(20 << 20)}
    with Proxy(s3.endpoint).running() as proxy:
        fleet = Fleet(tmp_path, s3.url(endpoint=proxy.endpoint))
        refused = refusing(
            proxy, 5, answer("503 Service Unavailable", "SlowDown"), lambda data: b"partNumber=2" in data
        )
        assert (fleet.pod(large).save().status, len(refused)) == ("saved", 5)
        assert fleet.warm_pod().files == large


def test_a_server_that_does_not_listen_yet_may_pass(s3, tmp_path, monkeypatch):
    clock = SkippingClock()
    monkeypatch.setattr(address, "Clock", lambda: clock)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        backend = Fleet(tmp_path, s3.url(endpoint=f"http://127.0.0.1:{unused.getsockname()[1]}")).pod().cache.backend
        with pytest.raises(TransientError, match="refused the connection"):
            backend.blobs("keys")
    assert clock.time == pytest.approx(20)


@pytest.mark.parametrize(("code", "reason"), [("RequestTimeTooSkewed", "ClockSkew"), ("AccessDenied", "AccessDenied")])
def test_a_refusal_that_will_stand_is_named_after_one_request(s3, tmp_path, code, reason):
    with Proxy(s3.endpoint).running() as proxy:
        refused = refusing(proxy, 100, answer("403 Forbidden", code))
        assert (Fleet(tmp_path, s3.url(endpoint=proxy.endpoint)).pod().load().reason, len(refused)) == (reason, 1)
