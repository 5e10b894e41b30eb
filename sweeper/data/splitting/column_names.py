"""What a column's name says about its values, where their statistics fit both an entity and a category."""

import re

_ID_SUFFIX = r"(_?(id|uuid|key|code|no|nr|num|number|ref|name))?_?"
_ENTITY_PATTERN = re.compile(
    r"(customer|cust|client|user|account|acct|member|subscriber|household|person|patient|subject|participant"
    rf"|respondent|speaker|writer|student|employee){_ID_SUFFIX}"
)
_CATEGORY_PATTERN = re.compile(
    r"(.*_)?(city|town|village|municipality|district|neighbou?rhood|suburb|county|state|province|region|country"
    r"|zip|post(al)?_?code|location|airport|origin|destination|store|shop|branch|merchant|department"
    r"|product|item|sku|brand|make|manufacturer|model|(sub)?category|type|genre|species|breed|variety"
    rf"|occupation|job|title|industry|language|diagnosis){_ID_SUFFIX}"
)


def has_id_name(name: str) -> bool:
    """Return whether `name` is like `device_id`, or names an entity."""
    from sweeper.data.column_types import ID_NAME_PATTERN  # imports pandas, which built-in data does not need

    return bool(ID_NAME_PATTERN.search(name)) or has_entity_name(name)


def has_entity_name(name: str) -> bool:
    """Return whether `name` is like `patient` or `AccountNo`: a person or an account."""
    return bool(_ENTITY_PATTERN.fullmatch(_convert_to_snake_case(name)))


def has_category_name(name: str) -> bool:
    """Return whether `name` is like `ship_city` or `product_id`, whose values recur in new rows."""
    return bool(_CATEGORY_PATTERN.fullmatch(_convert_to_snake_case(name)))


def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()
