import itertools

import numpy as np
import pandas as pd
import pytest

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.source import Source
from sweeper.data.splitting import table as table_module
from sweeper.errors import InputError
from tests.data.splitting.generators import (
    KEY_FORMATS,
    build,
    get_kinds,
    is_disjoint,
    make_entities,
    make_ordinary,
    split_rows,
)
from tests.support import get_external_data_path


@pytest.mark.parametrize("key", KEY_FORMATS)
@pytest.mark.parametrize("is_numeric", [False, True])
def test_entity_is_detected_for_any_name_size_and_label_noise(key, is_numeric):
    names = itertools.cycle(["patient", "ref", "c7", "AccountNo", "device_id"])
    shapes = [(400, 2), (300, 5), (300, "varied"), (60, 5), (150, 25)]
    for seed, ((count, size), spread, noise) in enumerate(itertools.product(shapes, [0.3, None], [0, 0.07])):
        name = next(names)
        frame, entities = make_entities(seed, count, size, name, key, spread, noise, is_numeric)
        summary, parts = split_rows(frame, seed)
        assert summary.group == name, (count, size, spread, noise)
        assert is_disjoint(entities, parts)
        assert [len(part) / len(frame) for part in parts] == pytest.approx([0.6, 0.2, 0.2], abs=0.04)


@pytest.mark.parametrize(("count", "size"), [(40, 50), (30, 300)])
def test_few_subjects_with_many_similar_rows_are_entities(count, size):
    frame, _ = make_entities(count=count, size=size, name="subject", key="code")
    assert split_rows(frame)[0].group == "subject"


@pytest.mark.parametrize("spread", [0.3, None])
def test_entity_is_detected_in_a_file_sorted_by_target_and_key(spread):
    frame, entities = make_entities(name=None, spread=spread)
    order = np.lexsort((entities, frame.y))
    frame = frame.iloc[order].assign(ref=pd.factorize(entities[order])[0] * 3 + 70)
    summary, parts = split_rows(frame)
    assert summary.group == "ref"
    assert is_disjoint(frame.ref, parts)


def test_group_column_and_its_aliases_are_not_trained_on():
    frame, entities = make_entities(key="code")
    dataset = build(frame.assign(contact=KEY_FORMATS["email"](None, 300)[entities]))
    assert dataset.train.x.shape[1] == 6
    assert dict(dataset.columns)["customer_id"] == "left out: the group column"
    assert "'contact'" in dataset.split.decisions[0].text


def test_dropped_entity_column_still_groups():
    frame, entities = make_entities(name="ref")
    assert is_disjoint(entities, split_rows(frame, drop=("ref",))[1])


def test_placeholder_and_missing_keys_are_split_by_row():
    frame, entities = make_entities(name="ref", key="code")
    guests = make_ordinary(row_count=600).assign(x4=0.5, x5=0.5, ref=["guest", None] * 300)
    summary, parts = split_rows(pd.concat([frame, guests]).astype({"ref": "str"}))
    assert summary.group == "ref"
    assert is_disjoint([*entities, *range(-600, 0)], parts)
    assert all(np.count_nonzero(part >= len(frame)) > 80 for part in parts)


def test_entity_is_detected_from_a_sample(monkeypatch):
    monkeypatch.setattr(table_module, "SAMPLE_ROW_LIMITS", (2000, 2000))
    frame, entities = make_entities(count=5000, size=4, name="ref", key="six_digits")
    summary, parts = split_rows(frame)
    assert summary.group == "ref"
    assert is_disjoint(entities, parts)


@pytest.mark.parametrize("is_numeric", [False, True])
@pytest.mark.parametrize(("value_count", "row_count"), [(5, 200), (50, 1000), (50, 5000), (120, 30_000)])
def test_category_with_a_strong_effect_is_no_entity(value_count, row_count, is_numeric):
    random = np.random.default_rng(value_count)
    frame, codes = make_ordinary(1, row_count, is_numeric=True), random.integers(0, value_count, row_count)
    score = frame.y + random.normal(0, 1.5, value_count)[codes]
    frame = frame.assign(zip=[f"0{code:04}" for code in codes], y=score if is_numeric else (score > 0) * 1)
    frame[["latitude", "longitude"]] = random.normal(size=(value_count, 2))[codes]
    assert split_rows(frame)[0].decisions == []


@pytest.mark.parametrize("seed", range(4))
def test_repeating_measurements_are_no_entity(seed):
    random, frame = np.random.default_rng(seed), make_ordinary(seed, 3000, is_numeric=seed % 2)
    frame = frame.assign(x0=(frame.x0 * 150).round(), x1=frame.x1.round(2), floor=random.integers(0, 400, 3000))
    frame = frame.assign(salary=random.integers(30, 330, 3000) * 1000, volume=frame.x0**3)
    assert split_rows(frame)[0].decisions == []
    assert split_rows(frame.sort_values("y"))[0].decisions == []


def test_shop_with_many_rows_that_decides_the_target_stays_a_feature():
    shops = np.arange(2000) % 40
    dataset = build(make_ordinary().assign(shop_id=[f"S{shop}" for shop in shops], y=shops % 2))
    assert get_kinds(dataset.split) == ["dominant_column"]
    assert dataset.train.x.shape[1] == 44


@pytest.mark.parametrize(
    ("file_name", "target", "released_fingerprint"),
    [
        ("abalone.csv.gz", "rings", "927da9016e7df3c5"),
        ("adult.csv.gz", "income", "c2c5e479013bbe9a"),
        ("california.csv.gz", "median_house_value", "389d124691b0e140"),
        ("concrete.csv.gz", "strength", "7bee06bf57118759"),
        ("credit_g.csv.gz", "default", "8918691e3db231dd"),
        ("letter.csv.gz", "letter", "7e632df31471fc8d"),
        ("mpg.csv", "mpg", "755c141542c53be3"),
        ("penguins.csv", "species", "322c0089b0f052c9"),
        ("phoneme.csv.gz", "class", "6bc55eb08b32b801"),
        ("spambase.csv.gz", "type", "e2a28adf3a374015"),
        ("winequality-red.csv", "quality", "52205094f57d524e"),
    ],
)
def test_real_table_has_no_entity_or_leak_and_keeps_its_arrays(file_name, target, released_fingerprint):
    dataset = load_dataset(Source(str(get_external_data_path("tables", file_name)), target, keeps_column_order=True), 0)
    assert set(get_kinds(dataset.split)) <= {"duplicates"}
    assert dataset.fingerprint == released_fingerprint


def test_attributes_of_an_entity_are_not_taken_for_its_identifier():
    frame, entities = make_entities(count=1000)
    random = np.random.default_rng(1)
    income, surnames = random.integers(20_000, 60_000, 1000), random.integers(0, 30_000, 1000)
    dataset = build(frame.assign(income=income[entities], surname=[f"N{n}" for n in surnames[entities]]))
    assert dataset.split.group == "customer_id"
    assert dict(dataset.columns)["income"].startswith("number")


def test_group_none_splits_by_row_and_trains_on_the_column():
    frame, entities = make_entities()
    summary, parts = split_rows(frame, group="none")
    assert summary.decisions == []
    assert not is_disjoint(entities, parts)
    assert build(frame, group="none").train.x.shape[1] > 250


@pytest.mark.parametrize("sizes", [[50, 50, 50], [500, 20, 20, 20], [60] * 8])
def test_few_declared_groups_of_mixed_classes_fill_every_split(sizes):
    sites = np.arange(len(sizes)).repeat(sizes)
    frame = make_ordinary(row_count=len(sites)).assign(site=sites, y=np.arange(len(sites)) % 10)
    for seed in range(5):
        summary, parts = split_rows(frame, seed, group="Site")
        assert summary.group == "site"
        assert is_disjoint(sites, parts)
        assert all(map(len, parts))


def test_entity_split_is_stratified_and_independent_of_column_order():
    frame, entities = make_entities()
    frame["y"] = (entities < 20) * 1
    parts = split_rows(frame)[1]
    assert [frame.y.iloc[part].sum() for part in parts] == [60, 20, 20]
    assert all(map(np.array_equal, parts, split_rows(frame.iloc[:, ::-1])[1], strict=True))


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("custmer_id", "Did you mean 'customer_id'"),
        ("y", "'y' is data.target, so it cannot also be data.group"),
        ("half", "2 groups of 'half' leave no .* rows. Set data.group"),
        ("blank", "empty in every row"),
    ],
)
def test_invalid_group_is_refused(group, message):
    with pytest.raises(InputError, match=message):
        build(make_entities()[0].assign(half=["a", "b"] * 750, blank=np.nan), group=group)


@pytest.mark.parametrize("is_numeric", [False, True])
@pytest.mark.parametrize(
    ("name", "value_count", "row_count"), [("city", 300, 3000), ("product_id", 300, 2000), ("CarMake", 60, 600)]
)
def test_named_category_with_small_groups_stays_a_feature(name, value_count, row_count, is_numeric):
    random = np.random.default_rng(value_count)
    frame, codes = make_ordinary(1, row_count, is_numeric=True), random.integers(0, value_count, row_count)
    score = frame.y + random.normal(0, 2, value_count)[codes]
    frame = frame.assign(**{name: [f"V{code}" for code in codes]}, y=score if is_numeric else (score > 0) * 1)
    frame["latitude"] = random.normal(size=value_count)[codes]
    frame["price"] = random.integers(1000, 90_000, value_count)[codes]
    assert split_rows(frame)[0].decisions == []


@pytest.mark.parametrize(("spread", "label_noise"), [(None, 0), (0.3, 0.07)])
def test_entity_is_detected_under_the_name_of_a_category(spread, label_noise):
    frame, _ = make_entities(name="store", key="code", spread=spread, label_noise=label_noise)
    assert split_rows(frame)[0].group == "store"


@pytest.mark.parametrize(("name", "spread"), [("subject#", None), ("patient_id", 0.5), ("ref", 0.3)])
def test_large_entities_with_a_noisy_target_are_detected(name, spread):
    frame, entities = make_entities(count=42, size=140, name=name, spread=spread, label_noise=0.1, is_numeric=True)
    summary, parts = split_rows(frame)
    assert summary.group == name
    assert is_disjoint(entities, parts)


def test_account_number_beside_near_duplicates_is_not_trained_on():
    frame, _ = make_entities(name="account_number", key="six_digits", spread=1e-6)
    assert dict(build(frame).columns)["account_number"] == "left out: the group column"


def test_identifier_assigned_in_blocks_per_category_is_an_entity():
    frame, entities = make_entities(count=1000, name="ref")
    assert split_rows(frame.assign(state=[f"S{entity // 40}" for entity in entities]))[0].group == "ref"
