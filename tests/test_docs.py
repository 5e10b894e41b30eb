"""The documentation's examples run, its links resolve and its reference matches the parameter declarations."""

import re
import shlex

import pytest
import typer
import yaml

from sweeper.cli import app
from sweeper.spec.candidates import format_value
from sweeper.spec.parameters import PARAMETERS
from sweeper.spec.settings import SweepSettings
from tests.support import REPOSITORY_ROOT, prepare_test_sweep, run_inline

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@parametrize_pages
def test_documented_sweep_files_run(page, tmp_path):
    """A Python block that begins with `# name.py` is written to that file. A partial sweep file uses the digits."""
    for code in read_code_blocks(page, "python"):
        if match := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / match[1]).write_text(code)
    rows = [f"{index % 7}.5,{index % 5}.5,{'Adelie' if index % 7 > 3 else 'Gentoo'}" for index in range(35)]
    (tmp_path / "penguins.csv").write_text("\n".join(["bill,mass,species", *rows]))
    for text in read_code_blocks(page, "yaml"):
        keys = yaml.safe_load(text).keys()
        if not keys & {*SweepSettings.model_fields, "fixed", "sweep"}:  # a Kubernetes or compose file
            continue
        content = prepare_test_sweep(
            text if keys & {"data", "trainer", "command", "program"} else f"data: digits\n{text}", tmp_path
        ).metadata.spec.to_dict()
        if "epochs" not in str(content["sweep"]):
            content["fixed"]["epochs"] = min(content["fixed"].get("epochs", 2), 2)
        assert run_inline(content, tmp_path).is_successful


@parametrize_pages
def test_documented_commands_and_options_exist(page):
    commands = typer.main.get_command(app).commands
    lines = [
        line
        for language in ("sh", "console")
        for text in read_code_blocks(page, language)
        for line in text.splitlines()
    ]
    for line in lines:
        if match := re.match(r"(?:\$ )?(?:\.venv/bin/)?sweeper ([a-z].*)", line):
            name, *arguments = shlex.split(match[1], comments=True)
            known_options = {option for parameter in commands[name].params for option in parameter.opts}
            assert {argument for argument in arguments if argument.startswith("--")} <= known_options, line


@parametrize_pages
def test_relative_links_and_anchors_resolve(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]


def iterate_parameter_rows():
    for parameter in PARAMETERS.values():
        default = (
            "" if parameter.default is None and not parameter.is_optional else f"`{format_value(parameter.default)}`"
        )
        description = parameter.description.replace("|", "&#124;")
        yield f"| `{parameter.name}` | {default} | {parameter.constraint_text} | {description} |"


def test_reference_lists_every_setting_and_parameter_declaration():
    page = (REPOSITORY_ROOT / "docs" / "sweep-file.md").read_text()
    assert [key for key in SweepSettings.model_fields if f"`{key}`" not in page] == []
    assert [row for row in iterate_parameter_rows() if row not in page] == []
