# The servers that replicas share. Tests start their own.

# As root, PostgreSQL runs as the user postgres, who must be able to reach this folder.
SHARED_DIR ?= /var/tmp/skilld-shared-$(shell id -u)

.PHONY: shared-install shared-start shared-stop test-replicas

shared-install: ## Install PostgreSQL and SeaweedFS, for the tests of shared state
	@scripts/shared.sh install "$(TOOLS)"

shared-start: shared-install ## Start both on loopback, and write a configuration that uses them
	@scripts/shared.sh start "$(TOOLS)" "$(SHARED_DIR)"

shared-stop: ## Stop both
	@scripts/shared.sh stop "$(TOOLS)" "$(SHARED_DIR)"

.PHONY: replica-costs

replica-costs: image shared-install ## Count what a run and an open session cost two replicas and their store
	SKILLD_TEST_COSTS=1 go test ./test/replicas -count=1 -v -run '^TestCosts$$'

REPLICA_KILLS ?= 50
REPLICA_BACKEND ?= $(if $(filter 0,$(shell id -u)),oci,docker)

test-replicas: image shared-install ## Check three busy replicas through 50 kills and outages (REPLICA_KILLS, REPLICA_BACKEND, SEED)
	@mkdir -p dist
	go test ./test/replicas/chaos -count=1 -v -timeout $(FAULT_TIMEOUT) -seed $(SEED) -replicas 3 -tenants 20 \
		-kills $(REPLICA_KILLS) -backend $(REPLICA_BACKEND) -history "$(CURDIR)/dist/replicas-history.jsonl"
