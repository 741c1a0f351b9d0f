# The agents that people use, and MCP's conformance suite, against a real daemon.

HOSTS_PACKAGES = @anthropic-ai/claude-code@2.1.358 $(if $(filter -short,$(TESTFLAGS)),,\
	@openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5 \
	@modelcontextprotocol/conformance@0.2.0-alpha.12)

.PHONY: test-hosts tool-hosts

test-real: test-hosts

# As a user other than root, skillctl finds its daemon in HOME, as it does for a person.
test-hosts: build image tool-hosts ## Run real agents and MCP's conformance suite (TESTFLAGS=-short runs one agent)
	$(WITH_NODE) go test ./test/hosts -count=1 -v -parallel 4 -timeout 30m $(TESTFLAGS) \
		-exec '"$(CURDIR)/scripts/loopback-only.sh" unshare --map-user=1 --map-group=1' -hosts "$(TOOLS)/hosts"

tool-hosts:
	$(WITH_NODE) npm install --prefix "$(TOOLS)/hosts" --save-exact --no-audit --no-fund --loglevel error \
		$(HOSTS_PACKAGES)
