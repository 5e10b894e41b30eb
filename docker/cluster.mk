CLUSTER_ENV ?= docker/.env
COMPOSE = docker compose --env-file $(CLUSTER_ENV) --file docker/compose.yaml $(if $(GPU),--file docker/compose.gpu.yaml)

.PHONY: cluster cluster-env cluster-down test-cluster

cluster-env:
	@docker/write-env.sh $(CLUSTER_ENV)

cluster: install cluster-env ## Start the compose cluster; WORKERS=4 scales it, GPU=1 adds the GPUs
	$(COMPOSE) build
	$(if $(WORKERS),SWEEPER_WORKERS=$(WORKERS)) $(COMPOSE) up --detach --wait
	@echo "Jobs:   http://$$($(COMPOSE) port head 8265)"
	@echo "MLflow: http://$$($(COMPOSE) port mlflow 5000)"
	@echo 'Login:  user sweeper; for the password, run grep SWEEPER_MLFLOW_PASSWORD $(CLUSTER_ENV)'
	@echo 'Next:   export $$(grep RAY_AUTH_TOKEN $(CLUSTER_ENV))'
	@echo '        $(BIN)/sweeper submit experiments/digits.yaml --wait'

cluster-down: cluster-env ## Stop the compose cluster and keep its data
	$(COMPOSE) down --remove-orphans

test-cluster: install ## Run the fault tests on a separate compose cluster
	$(BIN)/pytest -m cluster --durations=0 --durations-min=5 tests/cluster
