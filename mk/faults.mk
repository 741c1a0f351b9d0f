# The long forms of the tests of faults, load and bad input. `make test` runs
# a short form of each.

SEED ?= 1
KILLS ?= 100
BACKEND ?= docker
SOAK_OCI_RUNS ?= 10000
SOAK_DOCKER_RUNS ?= 2000
SOAK_TENANTS ?= 20
FAULT_TIMEOUT ?= 1h
FUZZTIME ?= 30s

FAULT_TEST = go test ./test/faults -count=1 -v -timeout $(FAULT_TIMEOUT) -seed $(SEED)

.PHONY: test-conversations test-crash test-folder soak fuzz store-fixture

test-crash: image ## Kill a busy daemon 100 times (KILLS, SEED, BACKEND)
	$(FAULT_TEST) -run '^TestKilledDaemonLosesNothing$$' -kills $(KILLS) -backend $(BACKEND)

test-conversations: image ## Hold 1,000 open conversations of 20 tenants on one daemon (BACKEND)
	$(FAULT_TEST) -run '^TestManyOpenConversationsNeverCross$$' -conversations 1000 -backend $(BACKEND)

test-folder: image ## Compare 1,000 runs on a folder with the host, and kill each one's client (SEED)
	go test ./internal/cli/localdir -count=1 -v -timeout $(FAULT_TIMEOUT) -run '^TestNoContentIsLost' -rapid.checks 1000 -rapid.seed $(SEED)

soak: image ## Check 12,000 mixed runs, and that nothing leaks (SOAK_OCI_RUNS, SOAK_DOCKER_RUNS; 0 leaves one out)
	(($(SOAK_OCI_RUNS) == 0)) || $(FAULT_TEST) -run '^TestSoak$$' -tenants $(SOAK_TENANTS) -runs $(SOAK_OCI_RUNS) -backend oci
	(($(SOAK_DOCKER_RUNS) == 0)) || $(FAULT_TEST) -run '^TestSoak$$' -tenants $(SOAK_TENANTS) -runs $(SOAK_DOCKER_RUNS) -backend docker

# Go fuzzes one target at a time.
fuzz: ## Run each fuzz target for FUZZTIME (PACKAGES narrows them)
	@for dir in $$(go list -f '{{.Dir}}' $(PACKAGES)); do \
		for target in $$(grep -soh '^func Fuzz[[:alnum:]_]*' "$$dir"/*_test.go | cut -c6-); do \
			echo "== $${dir#$(CURDIR)/} $$target"; \
			go test "$$dir" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $(TESTFLAGS); \
		done; \
	done

store-fixture: image ## Add the fixture of a new store format
	$(FAULT_TEST) -run '^TestStoreOfEveryFormatOpensWhole$$' -write-fixture
