"""A rank is replaced or starts again after the word, while the others keep their pods."""

import pytest

from compilecache.agent.observing import activity
from compilecache.controller.replica import WordRequest
from compilecache.protocol.ranks import GraphSet, Offer
from tests.simulation.group import (
    ALL,
    BUILT,
    HIT,
    IMPORTS_FOR,
    LATER_GRAPH,
    NONE,
    Job,
    fail_its_load,
    move_to_other_hardware,
)
from tests.simulation.kubelet import GRAPH, Pod


def cut_off(pod):
    pod.is_cut_off = True


def fail_for_good(pod):
    pod.body["spec"]["restartPolicy"] = "Never"
    pod.crash()
    pod.publish()


def leave_it_well(_):
    pass


def at_the_rendezvous(world, **options):
    """Returns a job whose ranks have their word, and have not read anything yet."""
    Job(world, "first", **options).run().delete()
    job = Job(world, "second", **options).run(3)
    assert [pod.results for pod in job.pods.values()] == [[]] * 3
    assert any(job.have(GRAPH)) == ("traces" not in options)
    return job


def with_an_unread_graph(world):
    job = Job(world, "first", ready_after=8).run(3)
    for pod in job.pods.values():
        pod.write(LATER_GRAPH, "for evaluation")
    job.run(700).delete()
    job = Job(world, "second").run()
    assert (job.graphs, job.have(LATER_GRAPH)) == (HIT, ALL)
    return job


@pytest.mark.parametrize("after", [0, 1000, 1015])
@pytest.mark.parametrize("trouble", [leave_it_well, fail_its_load, move_to_other_hardware, cut_off])
def test_ranks_that_wait_for_a_replacement_get_what_it_gets_and_are_warm_in_the_next_run(world, trouble, after):
    job = at_the_rendezvous(world)
    job.pods[1].delete()
    trouble(job.run(after).start(1))
    job.run()
    assert (job.graphs, len(set(job.entries))) == (HIT if trouble == leave_it_well else BUILT, 1)
    assert bool(world.events("Withheld")) == (trouble != leave_it_well)
    job.delete()
    job = Job(world, "third")
    if trouble == move_to_other_hardware:
        trouble(job.pods[1])
    assert job.run().graphs == HIT


@pytest.mark.parametrize("loss", [Pod.delete, fail_for_good])
def test_also_if_the_operator_is_out_of_reach_when_the_replacement_starts(world, loss):
    job = at_the_rendezvous(world)
    loss(job.pods[1])
    job.run(3)
    world.sidecars_are_blocked = True
    job.start(1)
    assert (job.run().graphs, job.entries) == (BUILT, NONE)


def test_also_if_the_others_are_out_of_reach_once_they_have_given_their_files_back(world):
    job = at_the_rendezvous(world)
    job.pods[1].delete()
    world.until(lambda: not (job.pods[0].has(GRAPH) or job.pods[2].has(GRAPH)))
    cut_off(job.pods[0]), cut_off(job.pods[2])
    job.start(1)
    assert (job.run().graphs, job.entries) == (BUILT, NONE)


@pytest.mark.parametrize(("is_blocked", "expected"), [(False, HIT), (True, BUILT)])
def test_also_if_a_rank_starts_again_after_a_back_off(world, is_blocked, expected):
    job = at_the_rendezvous(world)
    job.pods[1].crash()
    job.pods[1].starts_at += 10
    job.run(3)
    world.sidecars_are_blocked = is_blocked
    assert job.run().graphs == expected


def test_also_if_a_rank_starts_again_in_its_pod_and_has_lost_its_files(world):
    job = at_the_rendezvous(world)
    fail_its_load(job.pods[1])
    job.pods[1].restart_all_containers()
    assert job.run().graphs == BUILT
    assert "because another rank started without its own" in world.events("Withheld", job.pods[0])[0]["message"]


def test_also_if_a_rank_starts_again_and_does_not_reach_the_operator(world):
    job = at_the_rendezvous(world)
    cut_off(job.pods[1])
    job.pods[1].crash()
    assert job.run().graphs == BUILT


@pytest.mark.parametrize(("trouble", "expected"), [(leave_it_well, HIT), (cut_off, BUILT)])
def test_also_if_the_others_have_started_again_while_the_lost_rank_seemed_to_run(world, trouble, expected):
    Job(world, "first").run().delete()
    job = Job(world, "second").run()
    (lost := job.pods[2]).lose_its_node()
    for number, pause in ((0, 5), (1, 60)):
        job.pods[number].crash()
        job.run(pause)
    world.api.delete("pods", lost.name)
    trouble(job.start(2))
    assert job.run().graphs == expected


@pytest.mark.parametrize(("trouble", "expected"), [(leave_it_well, HIT), (fail_its_load, BUILT)])
def test_also_if_the_leader_is_new_and_has_not_heard_what_they_were_given(world, trouble, expected):
    job = at_the_rendezvous(world)
    job.pods[1].delete()
    job.run(200)
    world.stop(world.leader)
    world.until(lambda: world.leader)
    trouble(job.run(10).start(1))
    assert job.run().graphs == expected


def test_a_rank_without_graphs_of_its_own_keeps_no_new_word_from_the_others(world):
    def with_a_launcher(name):
        job = Job(world, name, imports_for=20)
        job.pods[0].model.traces = ""
        for pod in job.pods.values():
            pod.on_begin = lambda: None  # No JAX.
        return job

    with_a_launcher("first").run().delete()
    job = with_a_launcher("second").run(3)
    assert job.have(GRAPH) == [False, True, True]
    job.pods[1].delete()
    cut_off(late := job.run(5).start(1))
    for pod in job.pods.values():
        pod.model.may_begin = lambda: False
    assert job.run(4).have(GRAPH) == NONE
    late.is_cut_off = False
    assert job.run(5).have(GRAPH) == [False, True, True]


def test_a_replacement_that_has_its_files_takes_none_from_running_ranks(world):
    job = with_an_unread_graph(world)
    job.pods[1].delete()
    job.run(1).start(1).starts_at = world.clock.now() + 10
    assert (job.run().graphs, job.have(LATER_GRAPH), world.events("Withheld")) == (HIT, ALL, [])


def test_nor_does_it_come_between_two_ranks_reads(world):
    job = at_the_rendezvous(world)
    job.pods[1].delete()
    job.pods[0].model.may_begin = lambda: True
    job.run(5).start(1)
    assert job.run().graphs == HIT


def test_a_rank_that_has_started_again_alone_hears_a_recall_once(world):
    job = with_an_unread_graph(world)
    job.pods[2].crash()
    job.run(40).pods[1].delete()
    fail_its_load(job.start(1))
    recalled, post = [], world.post

    def note_recalls(pod, report):
        reply = post(pod, report)
        if reply.word and reply.word.is_recalled:
            recalled.append(pod.name)
        return reply

    world.post = note_recalls
    job.run(120)
    assert recalled.count(job.pods[2].name) == 1


def test_no_process_of_jax_keeps_entries_that_a_replacement_lacks(world):
    job = at_the_rendezvous(world, traces="")
    job.pods[2].delete()
    fail_its_load(job.start(2))
    assert job.run().entries == NONE


def test_running_ranks_lose_only_what_they_have_not_read_and_have_it_again_after_a_restart(world):
    job = with_an_unread_graph(world)
    job.pods[1].delete()
    fail_its_load(job.start(1))
    assert (job.run().have(LATER_GRAPH), job.pods[0].has(GRAPH)) == (NONE, True)
    job.pods[0].write(LATER_GRAPH, "built again, as on an empty cache")
    job.run(1).pods[1].delete()
    for number in (0, 2):
        job.pods[number].crash()
    job.start(1)
    assert (job.run().graphs, [pod.read(LATER_GRAPH) for pod in job.pods.values()]) == (HIT, [b"for evaluation"] * 3)


def test_what_a_recall_has_taken_from_some_ranks_splits_no_later_run(world):
    job = with_an_unread_graph(world)
    job.pods[0].write("inductor/aotautograd/its-own/entry", "so in the next run all ranks list their graphs anew")
    job.run(1000).delete()
    job = Job(world, "third").run(120)
    job.pods[1].delete()
    fail_its_load(job.start(1))
    assert job.run(120).have(LATER_GRAPH) == NONE
    job.delete()
    assert Job(world, "fourth").run().have(LATER_GRAPH) == ALL


@pytest.mark.parametrize("reads_are_hidden_by", ["noatime", "relatime, after a restart"])
def test_ranks_that_have_read_their_graphs_are_never_taken_to_have_none(world, monkeypatch, reads_are_hidden_by):
    Job(world, "first").run().delete()
    job = Job(world, "second")
    if reads_are_hidden_by == "noatime":
        monkeypatch.setattr(activity, "keeps_access_times", lambda _: False)
        for pod in job.pods.values():
            pod.keeps_access_times = False
    else:
        for pod in job.run().pods.values():
            pod.crash()
    assert job.run().graphs == HIT
    job.pods[1].delete()
    move_to_other_hardware(job.start(1))
    job.run(1000).delete()
    move_to_other_hardware((job := Job(world, "third")).pods[1])
    assert job.run().graphs in (HIT, BUILT)


def test_a_job_that_ends_or_is_deleted_has_no_recall(world):
    with_an_unread_graph(world).delete()
    assert not world.events("Withheld")


def test_an_open_request_ends_before_a_silent_replacement_has_imported(world):
    job = at_the_rendezvous(world)
    replica, holder = world.follower.replica, job.pods[0]
    request = WordRequest(
        replica.cluster.pods.get("ns", holder.name), Offer("start", (GraphSet("run", 1, 1),), has_final=True)
    )
    job.pods[1].delete()
    open_request = world.clock.loop.create_task(replica.ask_the_leader(request))
    world.clock.sleep(5)
    assert not open_request.done()
    cut_off(job.start(1))
    job.run(IMPORTS_FOR - 1)
    assert open_request.done()
    assert world.clock.run(replica.ask_the_leader(request)).is_recalled
