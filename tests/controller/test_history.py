"""The first pods of forty rollouts."""

from tests.simulation.history import EDITS, HARMLESS, ROLLBACK, Start, on_a_plain_folder, with_our_cache

AT_THE_LIMIT = Start(has_built=False, has_traced=False, is_stale=False)


def test_no_result_is_stale_and_harmless_edits_and_rollbacks_compile_nothing(world):
    starts = list(zip(EDITS, with_our_cache(world), strict=True))
    assert [name for (_, name, _), start in starts if start.is_stale] == []
    assert [name for (kind, name, _), start in starts if kind in (HARMLESS, ROLLBACK) and start != AT_THE_LIMIT] == []


def test_after_warm_every_first_pod_compiles_nothing(world, user):
    starts = zip(EDITS, with_our_cache(world, user), strict=True)
    assert [name for (_, name, _), start in starts if start != AT_THE_LIMIT] == []


def test_the_stand_in_shows_a_plain_folders_stale_results(tmp_path):
    stale = {name for (_, name, _), start in zip(EDITS, on_a_plain_folder(tmp_path), strict=True) if start.is_stale}
    assert stale >= {"a plugin's code in a ConfigMap", "a patched operator under the same tag"}
