"""JSON keys that are independent of Python field names."""

from pydantic import ConfigDict


def pin_json_keys(**key_by_field: str) -> ConfigDict:
    """Return a pydantic config that reads and writes each given field under the given JSON key.

    Released journals and cluster messages use these keys, so the keys must never change.
    """
    return ConfigDict(
        alias_generator=lambda field: key_by_field.get(field, field), validate_by_name=True, serialize_by_alias=True
    )
