"""The loader returns the expected candidates for a valid sweep file, and all errors for an invalid one."""

import contextlib

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper.errors import InputError
from sweeper.spec.json_schema import build_json_schema
from sweeper.spec.loader import load_spec, parse_spec
from sweeper.spec.parameters import PARAMETERS
from sweeper.spec.yaml_document import parse_document
from tests.support import REPOSITORY_ROOT, prepare_test_sweep

DATA_SECTION = "data: {source: circle}\n"


def list_swept_values(text, name, overrides=()):
    return [
        proposal.params[name]
        for proposal in prepare_test_sweep(DATA_SECTION + text, override_arguments=overrides).proposals
    ]


def collect_errors(text, base_directory="."):
    with pytest.raises(InputError) as exception_info:
        prepare_test_sweep(text, base_directory)
    return str(exception_info.value).splitlines()


@pytest.mark.parametrize(
    ("name", "yaml_text", "expected"),
    [
        ("lambda", "[1e-4, 1E-3, .5, '0.25', 1_000]", [1e-4, 1e-3, 0.5, 0.25, 1000]),
        ("lambda", "[0.001, 1e-3, 0, -0.0]", [0.001, 0]),
        ("keep_prob", "[1, 1.0]", [1]),
        ("keep_prob", "{min: 0.5, max: 1}", [0.5, 0.625, 0.75, 0.875, 1]),
        ("momentum", "{min: 0, max: 1, count: 3}", [0, 0.5, 1]),
        ("learning_rate", "{min: 1e-3, max: 1, scale: log, count: 4}", [0.001, 0.01, 0.1, 1]),
        ("lr_decay", "{min: 0.999999, max: 1, count: 3}", [0.999999, 0.9999995, 1]),
        ("bags", "{min: 1, max: 3, count: 9}", [1, 2, 3]),
        ("epochs", "[1e2, 30.0]", [100, 30]),
        ("hidden", "[[], 30, [30], [8, 8]]", [[], [30], [8, 8]]),
        ("max_norm", "[None, null, 3]", [None, 3]),
        ("activation", "[ReLU, tanh]", ["relu", "tanh"]),
        ("batch_size", "[10, full, 5000]", [10, "full"]),
        ("lambda", "0.1", [0.1]),
    ],
)
def test_axis_values_are_parsed_and_deduplicated(name, yaml_text, expected):
    assert list_swept_values(f"sweep:\n  {name}: {yaml_text}", name) == expected


def test_all_errors_are_reported_with_line_numbers_and_suggestions():
    text = """\
data: {source: digit}
metrc: val_loss
fixed:
  epochs: 3
  bags: 0
  epochs: 4
  momentum: 0.5
sweep:
  learing_rate: [0.1]
  dropout: [0.2]
  momentum: [0]
  keep_prob: [0.5, 0]
  l1: []
  lambda: {min: 0, max: 1, scale: log}
metric: val_acc
"""
    expected = [
        (1, "did you mean digits"),
        (2, "did you mean metric"),
        (5, "an integer from 1 to 1,000, not 0"),
        (6, "duplicate key; first defined on line 4"),
        (9, "did you mean learning_rate"),
        (10, "did you mean keep_prob (1 − dropout)"),
        (11, "also under fixed (line 7)"),
        (12, "above 0 and up to 1, not 0"),
        (13, "empty list"),
        (14, "to include 0"),
        (15, "must be one of val_accuracy"),
    ]
    for message, (line, expected_message) in zip(collect_errors(text), expected, strict=True):
        assert message.startswith(f"sweep.yaml:{line}: ")
        assert expected_message in message


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("sweep: {lambda: [0,1, 0,5]}", "write 0.1"),
        ("sweep:\n  lambda: [0,001]", "not 001"),
        ("sweep:\n  lambda: 0, 0.1", "needs brackets"),
        ("fixed:\n  epochs: 010", "not 010"),
        ("fixed: {lambda: [0, 1]}", "put several under sweep"),
        ("fixed: {lambda: .nan}", "must be a number"),
        ("fixed: {bags: true}", "must be an integer"),
        ("fixed: {seed: 1}", "belongs at the top level"),
        ("epochs: 3", "belongs under fixed or sweep"),
        ("sweep: {lambda: {min: 2, max: 1}}", "min 2.0 above max 1.0"),
        ("sweep: {lambda: {min: 0, max: 1, step: 0.1}}", "the keys are: min, max"),
        ("sweep:\n\tlambda: [0]", "not tabs"),
        ("---\nseed: 1", "a second document"),
        ("goal: min", "would select the worst val_accuracy"),
        ("metric: val_rmse", "for classification"),
        ("metric: val_loss\nsweep: {loss: [mse, cross_entropy]}", "cannot rank different losses"),
        ("metric: val_loss\nsweep: [{loss: [mse]}, {lambda: [1]}]", "cannot rank different losses"),
        ("fixed: {shift: 1}", "requires image data"),
        ("time_limit: 10", "with its unit"),
        ("search: random", "needs a number of candidates"),
        ("finalists: 3\nreplicates: 1", "fresh seeds"),
        ("fixed: {hidden: [100000, 100000]}", "the limit is 250,000,000"),
        ("model: absent.py:Net", "cannot read"),
        ("seed:\xa01\nhalving: true", "has a no-break space"),
    ],
)
def test_invalid_setting_reports_its_cause(text, expected_message):
    assert expected_message in collect_errors(DATA_SECTION + text)[0]


def test_momentum_under_adam_is_normalized_with_a_note():
    sweep = prepare_test_sweep(DATA_SECTION + "sweep: {optimizer: [sgd, adam], momentum: [0, 0.5, 0.9]}")
    assert len(sweep.proposals) == 4
    assert list(sweep.resolver.normalization_notes) == ["momentum has no effect under adam"]


def test_blocks_form_a_union_and_support_merge_keys():
    text = "sweep:\n- &a {lambda: [0, 1]}\n- {<<: *a, momentum: [0, 0.9]}"
    assert list(zip(list_swept_values(text, "lambda"), list_swept_values(text, "momentum"), strict=True)) == [
        (0, 0),
        (1, 0),
        (0, 0.9),
        (1, 0.9),
    ]


def test_candidate_id_depends_on_values_and_not_on_syntax():
    def list_ids(text):
        return [proposal.id for proposal in prepare_test_sweep(DATA_SECTION + text).proposals]

    assert list_ids("fixed: {lambda: 1e-3}") == list_ids(
        "name: other\nsweep: {lambda: [0.001], bags: [1], epochs: [30]}"
    )
    variants = ["seed: 1", "metric: val_loss", "fixed: {lambda: 1}", ""]
    assert len({list_ids(text)[0] for text in variants}) == len(variants)


def test_override_moves_parameter_between_fixed_and_sweep():
    text = "fixed: {epochs: 3}\nsweep: [{lambda: [0, 1]}, {lambda: [2]}]"
    assert list_swept_values(text, "lambda", ["lambda=1e-3"]) == [0.001]
    assert list_swept_values(text, "epochs", ["epochs=[4, 5]", "fixed.lambda=0"]) == [4, 5]
    assert list_swept_values("", "hidden", ["hidden=[8, 8]"]) == [[8, 8]]
    assert (
        prepare_test_sweep(DATA_SECTION, override_arguments=["data.source=digits", "name=007"]).metadata.spec.name
        == "007"
    )
    with pytest.raises(InputError, match=r"--set: fixed.epoch is not a parameter; did you mean epochs"):
        prepare_test_sweep(DATA_SECTION, override_arguments=["epoch=3"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_spec_accepts_windows_encodings_and_line_endings(tmp_path, encoding):
    (tmp_path / "größe.yaml").write_bytes(
        f"# λ\n{DATA_SECTION}sweep:\n  lambda: [1]\n".replace("\n", "\r\n").encode(encoding)
    )
    spec, _ = load_spec(tmp_path / "größe.yaml")
    assert (spec.name, spec.blocks) == ("größe", [{"lambda": [1]}])


def test_data_path_is_resolved_relative_to_sweep_file(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/x.csv").touch()
    (tmp_path / "s.yaml").write_text("data: {source: data/x.csv, target: 1.50}")
    source = load_spec(tmp_path / "s.yaml")[0].build_data_source()
    assert (source.source, source.target) == (str(tmp_path / "data/x.csv"), "1.50")


BILLION_POINT_GRID = "sweep:\n" + "".join(
    f"  {name}: {{min: 0.1, max: 1, count: 1000}}\n" for name in ("lambda", "l1", "momentum")
)
EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [{f'*a{level - 1}, ' * 9}]\n" for level in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (BILLION_POINT_GRID, "has 1,000,000,000 points"),
        (EXPONENTIAL_ALIASES, "aliases expanded"),
        ("a: &a [*a]", "aliases expanded"),
        ("a: &a {<<: *a}", "aliases expanded"),
        ("a: " + "[" * 100_000, "nested more than 20 deep"),
        ("#" * 1_000_001, "at most 1,000,000 bytes"),
    ],
    ids=["grid", "aliases", "cycle", "merge", "nesting", "size"],
)
def test_document_exceeding_a_limit_is_rejected(text, expected_message):
    assert expected_message in collect_errors(DATA_SECTION + text)[0]


def test_random_search_samples_a_grid_too_large_to_build():
    assert len(list_swept_values(BILLION_POINT_GRID + "search: {method: random, candidates: 50}", "lambda")) == 50


KEYS = [
    *PARAMETERS,
    *build_json_schema()["properties"],
    "source",
    "min",
    "max",
    "scale",
    "count",
    "method",
    "candidates",
]
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6)
LEAVES |= st.sampled_from(["circle", "log", "tpe", "a.py:b", "val_loss", "\0.py:x", "10m", "20%"])
TREES = st.recursive(
    LEAVES,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(KEYS), children, max_size=3),
)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(list(build_json_schema()["properties"])), TREES, max_size=4))
def test_arbitrary_content_loads_or_raises_input_error(content):
    with contextlib.suppress(InputError):
        assert prepare_test_sweep({"data": "circle"} | content).metadata.candidate_count >= 1


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 400), st.sampled_from(b"\0\t\n []{}:,&*!|>'\"#%-?<\\\xff")), max_size=4))
def test_corrupted_file_loads_or_raises_input_error(mutations):
    text = bytearray((REPOSITORY_ROOT / "experiments/digits.yaml").read_bytes())
    for position, byte in mutations:
        text[position % len(text)] = byte
    with contextlib.suppress(InputError):
        assert parse_spec(parse_document(bytes(text), "f"), REPOSITORY_ROOT, "f").blocks


def test_json_schema_rejects_invalid_parameters():
    for invalid_content in ({"sweep": {"learing_rate": [1]}}, {"fixed": {"keep_prob": 0}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(invalid_content, build_json_schema())
