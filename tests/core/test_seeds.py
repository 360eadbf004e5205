from rollick.core.seeds import Purpose, env_seeds, random_stream


def test_each_purpose_has_its_own_range_of_seeds_within_int32():
    purposes = (Purpose.TRAINING, Purpose.SELECTION, Purpose.REPORTING)
    training, selection, reporting = (env_seeds(random_stream(7, p), p, 5000) for p in purposes)
    assert 0 <= training.min() <= training.max() < selection.min() <= selection.max()
    assert selection.max() < reporting.min() <= reporting.max() < 2**31
