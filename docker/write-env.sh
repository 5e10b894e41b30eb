#!/bin/sh
# write-env.sh FILE: write a cluster's secrets and settings, readable by their owner only.
# An existing FILE keeps its lines, because the database keeps its first password. It only gains MLflow's password.
set -eu

generate_secret() { od -An -N32 -tx1 /dev/urandom | tr -d ' \n'; }

umask 077
if [ ! -e "$1" ]; then
  cpu_count=$(docker info --format '{{.NCPU}}')
  set -C
  cat >"$1" <<END
RAY_AUTH_TOKEN=$(generate_secret)
POSTGRES_PASSWORD=$(generate_secret)
SWEEPER_WORKER_CPUS=$((cpu_count > 1 ? cpu_count / 2 : 1))
END
fi

if ! grep -Eq '^[[:space:]]*(export[[:space:]]+)?SWEEPER_MLFLOW_PASSWORD[[:space:]]*=' "$1"; then
  chmod 600 "$1"
  [ -z "$(tail -c 1 "$1")" ] || echo >>"$1" # the last line has no line break
  echo "SWEEPER_MLFLOW_PASSWORD=$(generate_secret)" >>"$1"
fi
