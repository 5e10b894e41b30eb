"""Serializes plain values as a sweep file."""

import re
from typing import Any

import yaml

_UNQUOTED_PATTERN = re.compile(r"(?!(?i:true|false|null)$)(\.{0,2}/|[A-Za-z_])[\w./:-]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_string(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """Quote ambiguous strings: PyYAML would emit 1e-4 unquoted, which `parse_document` parses as a number."""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if _UNQUOTED_PATTERN.fullmatch(text) else '"')


def _represent_list(dumper: yaml.SafeDumper, items: list[Any]) -> yaml.Node:
    is_block_list = bool(items) and all(isinstance(item, dict) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=not is_block_list)


def _represent_mapping(dumper: yaml.SafeDumper, items: dict[str, Any]) -> yaml.Node:
    return dumper.represent_mapping("tag:yaml.org,2002:map", items, flow_style={"min", "max"} <= items.keys())


_Dumper.add_representer(str, _represent_string)
_Dumper.add_representer(list, _represent_list)
_Dumper.add_representer(dict, _represent_mapping)


def dump_sweep_yaml(content: dict[str, Any]) -> str:
    """Return `content` as YAML that `parse_document` reads back. Empty sections are omitted."""
    content = {key: True if (key, value) == ("halving", {}) else value for key, value in content.items()}
    non_empty_content = {key: value for key, value in content.items() if value != {}}
    return yaml.dump(non_empty_content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
