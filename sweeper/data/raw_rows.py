"""The cells of a table's splits as they were read, for a trainer's `frames`."""

from sweeper.data.dataset import RawRows
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.runtime.schema import match_names


def select_raw_rows(raw_dataset: RawDataset, parts: dict[str, RawSplit]) -> dict[str, RawRows]:
    """Return each split without its target, its weights and `data.drop`, under the main file's column names."""
    import pandas as pd

    omitted_names = {*match_names(raw_dataset.source.drop, raw_dataset.column_names).values(), raw_dataset.weight_name}
    names = [name for name in raw_dataset.column_names if name not in omitted_names]
    rows_by_part: dict[int, RawRows] = {}
    for part in {id(part): part for part in parts.values()}.values():
        cells, matches = part.rows, match_names(names, part.all_rows.columns)
        x = pd.DataFrame({name: cells[matches[name]] for name in names if name in matches}).reindex(columns=names)
        rows_by_part[id(part)] = RawRows(x, pd.Series(part.labels, x.index, name=raw_dataset.main.target))
    return {"train" if name == "training" else name: rows_by_part[id(part)] for name, part in parts.items()}
