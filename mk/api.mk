# The gRPC API: generated code, and the guard against breaking changes.

BUF = PATH="$(TOOLS):$$(scripts/node.sh "$(TOOLS)"):$$PATH" "$(TOOLS)/bufbuild/node_modules/.bin/buf"

# The API as last released. It is committed, so the guard needs no git history.
RELEASED_API := proto/released.binpb

.PHONY: gen check-api release-api

gen: tool-buf tool-protoc-plugins ## Regenerate gen/ from proto/
	$(BUF) generate

check-api: tool-buf tool-protoc-plugins ## Lint proto/, refuse breaking changes, and check that gen/ is current
	$(BUF) lint
	$(BUF) breaking --against $(RELEASED_API)
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; $(BUF) generate --output "$$fresh"; \
		diff -ru gen "$$fresh/gen" || { echo 'gen/ is stale: run `make gen`' >&2; exit 1; }

release-api: tool-buf ## Record today's API as the released one
	[[ ! -e $(RELEASED_API) ]] || $(BUF) breaking --against $(RELEASED_API)
	$(BUF) build --exclude-source-info --output $(RELEASED_API)
