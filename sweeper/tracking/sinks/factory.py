"""Selection of the sink for the configured store."""

import sys
from contextlib import closing

from ...mlflow_links import HTTP_SCHEMES
from ...store.workspace import Workspace
from ..embedded_store import connect_database, get_external_uri, prepare_store, to_sqlite_uri
from ..mlflow_internals.schema_snapshot import has_supported_schema
from .base import Sink
from .embedded import EmbeddedSink


def open_sink(workspace: Workspace, relocate: bool = True) -> Sink:
    """Return a sink that writes in bulk if the store supports it, or else one that uses MLflow's client.

    The workspace's own store is first prepared; `relocate` is passed to `prepare_store`.
    """
    uri = get_external_uri(workspace)
    if uri is None:
        uri = to_sqlite_uri(prepare_store(workspace, relocate))
        with closing(connect_database(workspace)) as connection:
            if has_supported_schema(connection):
                return EmbeddedSink(workspace)
        print("Bulk writes are disabled: sweeper predates the schema of the installed MLflow", file=sys.stderr)
    # These import MLflow, which takes seconds.
    from .bulk import BulkSink
    from .client import ClientSink

    if uri.startswith(HTTP_SCHEMES) and (bulk_sink := BulkSink(uri, workspace)).is_supported():
        return bulk_sink
    return ClientSink(uri, workspace)
