"""A sidecar that another webhook has made a plain init container must end, or the model never starts."""

import pytest

from compilecache.agent.connection import BusyError, UnreachableError
from compilecache.agent.sidecar import demotion
from compilecache.protocol.pod_config import OperatorContact


@pytest.mark.parametrize("error", [BusyError, UnreachableError])
def test_without_an_answer_it_ends_at_its_first_start_and_stays_if_it_is_started_again(error, tmp_path, monkeypatch):
    def post(_):
        raise error

    monkeypatch.setattr(demotion, "STATE", tmp_path)
    monkeypatch.setattr(demotion, "operator_contact", lambda: OperatorContact("operator", "CA", maybe_plain=True))
    monkeypatch.setattr(demotion, "post", post)
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert [demotion.is_plain_init_container(), demotion.is_plain_init_container()] == [True, False]
