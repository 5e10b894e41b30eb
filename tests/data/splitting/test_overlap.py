import numpy as np
import pandas as pd
import pytest

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.source import Source
from sweeper.errors import InputError
from tests.data.splitting.generators import get_kinds, make_entities, make_ordinary


@pytest.fixture
def load_files(write_table, load_table):
    def load_files(train, **options):
        paths = {k: write_table(v, f"{k}.csv") for k, v in options.items() if isinstance(v, pd.DataFrame)}
        return load_table(train, "y", **options | paths)

    return load_files


def make_combinations(seed, row_count, level_count=3):
    frame = pd.DataFrame(np.random.default_rng(seed).integers(0, level_count, (row_count, 3))).add_prefix("c")
    return frame.assign(y=frame.sum(axis=1) % 2)


@pytest.mark.parametrize("make_table", [make_ordinary, make_combinations])
def test_one_file_as_validation_and_test_is_refused(make_table, load_files):
    with pytest.raises(InputError, match=r"data\.test holds the same rows as the validation file"):
        load_files(make_table(0, 500), validation=make_table(1, 100), test=make_table(1, 100), group="none")


@pytest.mark.parametrize("shared_count", [1, 20, 100])
@pytest.mark.parametrize("group", [None, "none"])
def test_test_rows_that_train_or_validate_are_refused(shared_count, group, load_files):
    train, validation, test = (make_ordinary(seed, 200) for seed in range(3))
    for shared in (train, validation):
        with pytest.raises(InputError, match=rf"test.csv: {shared_count} of the \d+ test rows .* first row 201"):
            load_files(train, validation=validation, test=pd.concat([test, shared[:shared_count]]), group=group)


def test_validation_file_that_holds_the_sources_test_rows_is_refused(load_files):
    with pytest.raises(InputError, match="test rows have the same features as validation rows"):
        load_files(make_ordinary(0, 200), validation=make_ordinary(0, 200)[:100])


def test_validation_rows_that_train_are_reported(load_files):
    train = make_ordinary(0, 200)
    (decision,) = load_files(train, validation=train[:10], test=0).split.decisions
    assert decision.text.startswith("10 of the 10 validation rows have the same features as training rows")


@pytest.mark.parametrize("level_count", [3, 10, 25])
def test_rows_that_coincide_by_chance_are_accepted(level_count, load_files):
    dataset = load_files(make_combinations(0, 1000, level_count), test=make_combinations(1, 300, level_count))
    assert len(dataset.test.y) == 300


@pytest.mark.parametrize(
    ("options", "relation"),
    [
        ({"name": "ref", "key": "code"}, "share a value of 'ref' with"),
        ({"name": "ref", "key": "code", "size": 2}, "share a value of 'ref' with"),
        ({"name": None, "spread": 1e-7}, "are near-duplicates of"),
        ({"name": None, "spread": 0}, "have the same features as"),
    ],
)
def test_related_rows_across_files_are_refused_until_declined(options, relation, load_files):
    frame, entities = make_entities(**options)
    is_test = frame.groupby(entities).cumcount() == 0
    with pytest.raises(InputError, match=rf"300 of the 300 test rows {relation} .* data.group: none"):
        load_files(frame[~is_test], test=frame[is_test])
    assert len(load_files(frame[~is_test], test=frame[is_test], group="none").test.y) == 300


def test_files_with_separate_entities_get_folds_by_entity(load_files):
    frame, entities = make_entities(name="ref", key="code")
    dataset = load_files(frame[entities < 200], test=frame[entities >= 200])
    assert get_kinds(dataset.split) == ["group"]
    assert (pd.Series(dataset.jackknife_folds["test"]).groupby(entities[entities >= 200]).nunique() == 1).all()
    assert dataset.split.effective_rows["test"] == 100


def test_only_a_declared_group_column_is_required_in_the_test_file(load_files):
    frame, entities = make_entities(name="ref", key="code")
    train, test = frame[entities < 200], frame[entities >= 200].drop(columns="ref")
    assert load_files(train, test=test).split.group == "ref"
    with pytest.raises(InputError, match=r"test\.csv: .*'ref'"):
        load_files(train, test=test, group="ref")


def test_test_images_that_train_are_refused(tmp_path):
    images, labels = np.random.default_rng(0).random((120, 4, 4)), np.arange(120) % 2
    np.savez(
        tmp_path / "rows.npz",
        x_train=images[:100],
        y_train=labels[:100],
        x_test=images[90:],
        y_test=labels[90:],
    )
    with pytest.raises(InputError, match="10 of the 30 test rows have the same features"):
        load_dataset(Source(str(tmp_path / "rows.npz")), 0)
