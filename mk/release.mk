# What a release promised, tried against today's daemon. test/release/doc.go says how.

RELEASE ?= 4abbd86

.PHONY: test-release

test-release: build image ## Run a release's tests, clients, configuration and store against today's daemon (RELEASE)
	@git cat-file -e '$(RELEASE)^{commit}' 2>/dev/null || \
		{ echo 'the git history lacks $(RELEASE): use a full clone, or run `git fetch --unshallow`' >&2; exit 1; }
	@tree=$$(mktemp -d); trap 'rm -rf "$$tree"' EXIT; git archive '$(RELEASE)' | tar -x -C "$$tree"; \
		$(MAKE) -C "$$tree" build VERSION='$(RELEASE)'; (cd "$$tree" && go mod download); \
		go test ./test/release -count=1 -v -timeout 30m $(TESTFLAGS) -exec '"$(CURDIR)/scripts/loopback-only.sh"' \
			-release "$$tree" -python '$(PYTHON)'
