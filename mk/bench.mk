# The benchmark. docs/performance.md says what it measures.

BENCH ?= .
BENCHFLAGS ?=

.PHONY: bench bench-cluster

bench: build image ## Measure skilld beside its baselines, in about 25 minutes (BENCH narrows it)
	@cd test/bench && go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 1h $(BENCHFLAGS)

bench-cluster: build ## Measure runs in pods beside kubectl, on a cluster that it starts, in about 10 minutes
	trap '$(CLUSTER_SH) stop' EXIT; $(MAKE) cluster; cd test/bench; SKILLD_TEST_PROGRAMS="$(CURDIR)/bin" \
		go test -exec '$(CLUSTER_SH) exec' -run '^$$' -bench Pods -benchtime 1x -timeout 1h $(BENCHFLAGS)
