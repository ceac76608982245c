"""The demo on a machine whose cluster does not come up."""

from hack import demo
from hack.testbed import local
from hack.testbed.cluster import CommandError


def test_the_demo_goes_on_with_local_processes_if_the_cluster_fails_to_boot(monkeypatch, capsys):
    def fail(*_):
        raise CommandError("cluster up\ncluster: gave up on 'test -e ready'")

    monkeypatch.setattr(local, "obstacle", lambda: "")
    # So that it stops no cluster that other tests are using.
    monkeypatch.setattr(local.LocalCluster, "is_up", lambda _: True)
    monkeypatch.setattr(local.LocalCluster, "start", fail)
    monkeypatch.setattr(demo, "with_local_processes", lambda: [dict.fromkeys(demo.ROWS.values(), 1)] * 2)
    demo.main()
    assert "(it did not boot: cluster: gave up on 'test -e ready'), so local processes" in capsys.readouterr().out
