"""Parses YAML into plain values, and records the line number of each value and the validation errors."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError
from ..suggestions import find_closest_name
from .parameters import NAME_SYNONYMS

MAX_DOCUMENT_BYTES = 1_000_000
MAX_NESTING_DEPTH = 20
MAX_NODE_COUNT = 200_000
_MAX_REPORTED_ERRORS = 50

KeyPath = tuple[str | int, ...]

# YAML 1.2 scalars. PyYAML's resolver parses 1e-4 as a string, 010 as 8, 1:30 as 90 and `no` as false.
_DIGITS_PATTERN = r"(0|[1-9](_?[0-9]){0,30})"
_INTEGER_PATTERN = re.compile(rf"[-+]?{_DIGITS_PATTERN}")
_FLOAT_PATTERN = re.compile(rf"[-+]?({_DIGITS_PATTERN}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{{1,3}})?")
_KEYWORD_VALUES = {"true": True, "false": False, "null": None, "~": None, "": None}


@dataclass
class YamlDocument:
    """Parsed YAML with source locations. It collects errors so that all are reported together."""

    source_name: str
    """The prefix of its error messages."""
    content: Any = None
    file_name: str | None = None
    """None unless it was read from a file."""
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)
    raw_scalars: dict[KeyPath, str] = field(default_factory=dict)
    """The source text of each scalar, for the keys that take strings."""
    overridden_paths: set[KeyPath] = field(default_factory=set)
    override_source_name: str = "--set"
    """The prefix of the error messages for `overridden_paths`."""
    errors: list[tuple[int, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Lines for the printed plan, on how the file is interpreted."""

    def restore_text(self, value: Any, key_path: KeyPath) -> Any:
        """Return `value` with its numbers and booleans, such as 2024 or 1.50, replaced by their source text."""
        if isinstance(value, list):
            return [self.restore_text(item, (*key_path, index)) for index, item in enumerate(value)]
        return self.raw_scalars.get(key_path, str(value)) if isinstance(value, int | float) else value

    def add_error(self, key_path: KeyPath, message: str) -> None:
        """Record an error at the line of `key_path`, or of its nearest ancestor that has one."""
        prefixes = [key_path[:length] for length in range(len(key_path), 0, -1)]
        line = next((self.line_numbers[prefix] for prefix in prefixes if prefix in self.line_numbers), 0)
        location = f"{self.source_name}:{line}" if line else self.source_name
        if self.overridden_paths.intersection(prefixes):
            location = self.override_source_name
        name = ".".join(str(part)[:60] for part in key_path if isinstance(part, str))
        self.errors.append((line, f"{location}: {name + ' ' if name else ''}{message}"))

    def raise_errors(self) -> None:
        """Raise one InputError that lists the recorded errors in line order, if there are any."""
        messages = [message for _, message in sorted(dict.fromkeys(self.errors), key=lambda error: error[0])]
        if len(messages) > _MAX_REPORTED_ERRORS:
            messages[_MAX_REPORTED_ERRORS:] = [f"and {len(messages) - _MAX_REPORTED_ERRORS} more"]
        if messages:
            raise InputError("\n".join(messages))


def suggest_name(name: object, valid_names: Iterable[str]) -> str:
    """Return a "did you mean" suffix for an error message, or an empty string if no valid name is similar."""
    valid_names, name = list(valid_names), str(name)[:100].lower()
    synonym = NAME_SYNONYMS.get(name)
    suggestion = synonym if synonym and synonym.split()[0] in valid_names else find_closest_name(name, valid_names)
    return f"; did you mean {suggestion}?" if suggestion else ""


def read_document(path: Path) -> YamlDocument:
    """Read and parse a sweep file. Raises InputError if it is unreadable or invalid YAML."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the sweep file: {error.strerror}") from None
    document = parse_document(text, str(path))
    document.file_name = path.name
    return document


def parse_document(text: str | bytes, source_name: str) -> YamlDocument:
    """Parse one YAML document. Raises InputError if it is invalid or exceeds a size or depth limit."""
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{source_name}: a sweep file can have at most {MAX_DOCUMENT_BYTES:,} bytes")
    document = YamlDocument(source_name)
    try:
        _check_nesting_depth(text, source_name)
        roots = [root for root in yaml.compose_all(text, yaml.SafeLoader) if root.value != ""]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if line := _find_no_break_space_line(text):
            hint += f"; line {line} has a no-break space (U+00A0); replace it with a space"
        if (start := error.context_mark) and mark and start.line != mark.line:
            hint += f" ({error.context} from line {start.line + 1})"
        raise InputError(
            f"{source_name}:{mark.line + 1 if mark else 1}: not valid YAML: {error.problem}{hint}"
        ) from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{source_name}: not plain text at byte {error.position} ({error.reason}); save it as UTF-8"
        ) from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source_name}: not valid YAML: {error}") from None
    if len(roots) > 1:
        raise InputError(
            f"{source_name}:{roots[1].start_mark.line + 1}: a second document starts here; use one file per sweep"
        )
    document.content = _NodeConverter(document).convert_node(roots[0], ()) if roots else None
    return document


def _find_no_break_space_line(text: str | bytes) -> int | None:
    lines = (text.encode(errors="replace") if isinstance(text, str) else text).splitlines()
    return next((line_number for line_number, line in enumerate(lines, 1) if "\xa0".encode() in line), None)


def _check_nesting_depth(text: str | bytes, source_name: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING_DEPTH:
            assert event.start_mark is not None
            raise InputError(f"{source_name}:{event.start_mark.line + 1}: nested more than {MAX_NESTING_DEPTH} deep")


class _NodeConverter:
    def __init__(self, document: YamlDocument) -> None:
        self._document = document
        self._node_count = 0

    def convert_node(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self._count_node(node, len(key_path))
        self._document.line_numbers.setdefault(key_path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            self._check_commas(node, key_path)
            return [self.convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            entries = self._collect_entries(node, key_path, len(key_path))
            self._document.line_numbers.update(
                {(*key_path, name): key.start_mark.line + 1 for name, (key, _) in entries.items()}
            )
            return {name: self.convert_node(item, (*key_path, name)) for name, (_, item) in entries.items()}
        assert isinstance(node, yaml.ScalarNode)
        text = self._document.raw_scalars[key_path] = node.value
        if node.style:
            return text
        if _INTEGER_PATTERN.fullmatch(text):
            return int(text)
        return float(text) if _FLOAT_PATTERN.fullmatch(text) else _KEYWORD_VALUES.get(text.lower(), text)

    def _collect_entries(
        self, node: yaml.MappingNode, key_path: KeyPath, depth: int
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        explicit_entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged_entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self._count_node(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                self._document.add_error(key_path, "has a key that is a list or a mapping")
            elif key.value == "<<":
                for merge_source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if isinstance(merge_source, yaml.MappingNode):
                        merged_entries = self._collect_entries(merge_source, key_path, depth + 1) | merged_entries
                    else:
                        self._document.add_error(key_path, "merges (<<) a value that is not a mapping")
            else:
                if key.value in explicit_entries:
                    self._document.line_numbers[*key_path, key.value] = key.start_mark.line + 1
                    first_line = explicit_entries[key.value][0].start_mark.line + 1
                    self._document.add_error(
                        (*key_path, key.value), f"is a duplicate key; first defined on line {first_line}"
                    )
                explicit_entries[key.value] = key, item
        return merged_entries | explicit_entries

    def _check_commas(self, node: yaml.SequenceNode, key_path: KeyPath) -> None:
        """Report decimal commas: [0,1, 0,5] is two numbers in German notation and four in YAML."""
        unspaced_pairs = [
            (previous, current)
            for previous, current in pairwise(node.value)
            if current.start_mark.index - previous.end_mark.index == 1
        ]
        if node.flow_style and len(unspaced_pairs) < len(node.value) - 1:
            for previous, current in unspaced_pairs:
                if previous.value == "0" and isinstance(current.value, str) and current.value.isdigit():
                    self._document.add_error(
                        key_path, f"has 0,{current.value}: write 0.{current.value}, or put a space after the comma"
                    )

    def _count_node(self, node: yaml.Node, depth: int) -> None:
        self._node_count += 1
        if self._node_count > MAX_NODE_COUNT or depth > MAX_NESTING_DEPTH:
            raise InputError(
                f"{self._document.source_name}:{node.start_mark.line + 1}: with its aliases expanded, the file has "
                f"more than {MAX_NODE_COUNT:,} keys and values or is nested more than {MAX_NESTING_DEPTH} deep"
            )
