# The TypeScript client. Its lock file pins all that it is checked with.

TS_CLIENT := clients/typescript
TS_MODULES := $(TS_CLIENT)/node_modules/.package-lock.json
WITH_NODE = node=$$(scripts/node.sh "$(TOOLS)"); export PATH="$$node:$$PATH";

# $(call typescript-protoc,DIR)
typescript-protoc = protoc -I proto -I clients/proto --plugin=$(TS_CLIENT)/node_modules/.bin/protoc-gen-es \
	--es_out=$(1) --es_opt=target=ts,import_extension=js $(wildcard proto/skilld/v1/*.proto) skilld/_status.proto

.PHONY: gen-typescript lint-typescript test-typescript test-typescript-install

$(TS_MODULES): $(TS_CLIENT)/package-lock.json
	@$(WITH_NODE) cd $(TS_CLIENT) && npm ci

gen-typescript: $(TS_MODULES)
	rm -rf $(TS_CLIENT)/src/gen && mkdir $(TS_CLIENT)/src/gen
	@$(WITH_NODE) $(call typescript-protoc,$(TS_CLIENT)/src/gen)

lint-typescript: $(TS_MODULES)
	@$(WITH_NODE) cd $(TS_CLIENT) && npm run --silent lint
	@if grep -m1 '"resolved"' $(TS_CLIENT)/package-lock.json; then echo 'the lock file names a registry' >&2; exit 1; fi
	@$(WITH_NODE) fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; $(call typescript-protoc,"$$fresh"); \
		diff -ru $(TS_CLIENT)/src/gen "$$fresh" || { echo 'stale: run `make gen-clients`' >&2; exit 1; }

test-typescript: build image $(TS_MODULES) ## Test the TypeScript client against bin/skilld, and in the AI SDK
	@$(WITH_NODE) cd $(TS_CLIENT) && npm run --silent build && \
		"$(CURDIR)/scripts/loopback-only.sh" node --test --test-concurrency=1 'test/*.test.ts'

test-typescript-install: build image $(TS_MODULES)
	@$(WITH_NODE) cd $(TS_CLIENT) && npm run --silent build && node --test test/packaging/install.test.ts
