"""MLflow's index page, with a head that suits sweeper's servers. A browser test guards its undocumented names.

Reason: on loopback, the page opens the Assistant's panel whether or not the server has the Assistant's routes. It
also starts on its GenAI pages, and its sidebar takes half of a phone's width.
Fallback: names that MLflow no longer reads have no effect.
"""

from pathlib import Path
from typing import Any

_HEAD = """<script>try {
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
localStorage.setItem("mlflow.assistant.panelOpen_v1", "false");
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
} catch {}
if (innerWidth < 700) new MutationObserver((_, observer) => {
  const button = document.querySelector('[aria-label="Toggle sidebar"]');
  if (button) { observer.disconnect(); button.click(); }
}).observe(document.documentElement, { childList: true, subtree: true });
</script><style>
[data-assistant-ui] { display: none !important }
</style>"""


def replace_index_page(app: Any) -> None:
    """Make MLflow's Flask app serve the adapted page."""
    path = Path(app.static_folder, "index.html")
    if path.exists():  # mlflow-skinny has no UI
        page = path.read_text("utf-8").replace("</head>", f"{_HEAD}</head>", 1)
        app.view_functions["serve"] = lambda: page
