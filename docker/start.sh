#!/usr/bin/env bash
# start head | worker ADDRESS | tracking, followed by further options for `ray start` or `mlflow server`.
# start resume: return at once, and resume the interrupted sweeps when a head has started in this container.
set -euo pipefail

role=$1
shift

# Docker can pass the host's proxy to containers. The cluster's internal traffic must bypass it.
node_address=$(hostname -i | cut -d' ' -f1)
export no_proxy=127.0.0.1,localhost,head,mlflow,$node_address${no_proxy:+,$no_proxy}

start_node() {
  rm -rf /tmp/ray # a restarted container still has its last session there
  # Given its address, Ray does not look up a route to a public one.
  exec ray start --block --disable-usage-stats --node-ip-address="$node_address" \
    --object-store-memory="${SWEEPER_OBJECT_STORE_BYTES:-2000000000}" "$@"
}

resume_in_background() {
  (until sweeper resume --address http://127.0.0.1:8265 2>/dev/null; do sleep 2; done) &
}

case $role in
resume)
  resume_in_background
  ;;
head)
  resume_in_background
  # No pack runs here, so there is no worker output to forward.
  start_node --head --port=6379 --dashboard-host=0.0.0.0 --num-cpus=0 --num-gpus=0 --include-log-monitor=false "$@"
  ;;
worker)
  start_node --address="$1" "${@:2}"
  ;;
tracking)
  : "${SWEEPER_MLFLOW_PASSWORD:?must be set, or MLflow would have no login}"
  # Backs up and migrates an older schema, then runs `mlflow server --app-name sweeper`.
  # Both passwords stay in the environment, so that they appear in no command line and no log.
  exec python -P -m sweeper.tracking.server --host=0.0.0.0 --port=5000 --workers=1 \
    --artifacts-destination=/artifacts --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow "$@"
  ;;
*)
  echo "start: the role must be head, worker, tracking or resume, not $role" >&2
  exit 2
  ;;
esac
