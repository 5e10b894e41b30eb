"""Run a local sweep with terminal output."""

from ..driver.sweep_runner import run_sweep
from ..planning.sweep_builder import prepare_sweep
from ..planning.sweep_naming import assign_name
from ..results.results import Results
from ..spec.sweep_spec import SweepSpec
from ..spec.yaml_document import YamlDocument
from ..store.workspace import Workspace
from .leaderboard import print_results
from .output import create_console
from .plan_summary import summarize_sweep
from .progress_view import ProgressView


def run_and_print_sweep(spec: SweepSpec, document: YamlDocument, workspace: Workspace) -> Results:
    """Run the sweep, print its plan, progress and results, and return the results."""
    sweep, console = assign_name(prepare_sweep(spec, document), workspace), create_console()
    console.print("\n".join(summarize_sweep(sweep)))
    with ProgressView(console) as progress_view:
        results = run_sweep(sweep, workspace.get_sweep_directory(sweep.metadata.spec.name), progress_view)
    print_results(console, results)
    return results
