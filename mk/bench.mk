# The benchmark. docs/performance.md says what it measures.

BENCH ?= .
BENCHFLAGS ?=

PEERS = $(TOOLS)/peers
PEER_PYTHON := llm-sandbox[docker]==0.3.46
PEER_NODE := @anthropic-ai/sandbox-runtime@0.0.84

.PHONY: bench bench-short bench-smoke bench-cluster tool-peers

bench: build image tool-peers ## Measure skilld beside its baselines, in over half an hour (BENCH narrows it)
	@$(WITH_NODE) cd test/bench && \
		go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h -peers "$(PEERS)" $(BENCHFLAGS)

bench-short: ## Measure an agent's loop beside its peers, in about five minutes
	@$(MAKE) bench BENCH=Loop

bench-smoke: ## See that bench-short works, with the fewest samples
	@$(MAKE) bench-short BENCHFLAGS=-smoke

bench-cluster: build ## Measure runs in pods beside kubectl, on a cluster that it starts, in about 10 minutes
	trap '$(CLUSTER_SH) stop' EXIT; $(MAKE) cluster; cd test/bench; SKILLD_TEST_PROGRAMS="$(CURDIR)/bin" \
		go test -exec '$(CLUSTER_SH) exec' -run '^$$' -bench Pods -benchtime 1x -timeout 1h $(BENCHFLAGS)

# sandbox-runtime also needs Debian's bubblewrap, socat and ripgrep.
tool-peers:
	@[[ $$(cat "$(PEERS)/installed" 2>/dev/null) == '$(PEER_PYTHON) $(PEER_NODE)' ]] || { \
		echo "installing the benchmark's peers"; $(WITH_NODE) \
		python3 -m venv "$(PEERS)/venv"; "$(PEERS)/venv/bin/pip" install --quiet --no-compile '$(PEER_PYTHON)'; \
		npm install --prefix "$(PEERS)" --save-exact --no-audit --no-fund --loglevel error $(PEER_NODE); \
		echo '$(PEER_PYTHON) $(PEER_NODE)' >"$(PEERS)/installed"; }
