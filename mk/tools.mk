# Development tools, pinned and kept apart from go.mod so that their
# dependencies are not the product's.

TOOLS ?= $(CURDIR)/.tools

# $(call go-tool,PACKAGE,VERSION) installs a tool unless that version is there.
define go-tool
@[[ "$$(go version -m "$(TOOLS)/$(notdir $(1))" 2>/dev/null | awk '$$1 == "mod" {print $$3}')" == $(2) ]] || \
	{ echo "installing $(notdir $(1)) $(2)"; GOBIN="$(TOOLS)" go install $(1)@$(2); }
endef

# $(call npm-tool,FOLDER,PACKAGE,VERSION) does the same in $(TOOLS)/FOLDER.
define npm-tool
@grep -qs '"version": "$(3)"' "$(TOOLS)/$(1)/node_modules/$(2)/package.json" || { $(WITH_NODE) \
	npm install --prefix "$(TOOLS)/$(1)" --no-save --no-audit --no-fund --loglevel error $(2)@$(3); }
endef

.PHONY: tools-folder tool-buf tool-protoc-plugins tool-golangci-lint tool-nfpm tool-grpcurl tool-helm

tools-folder:
	@echo "$(TOOLS)"

# Its makers' own build, since compiling it takes minutes.
tool-buf:
	$(call npm-tool,bufbuild,@bufbuild/buf,1.75.0)

tool-protoc-plugins:
	$(call go-tool,google.golang.org/protobuf/cmd/protoc-gen-go,v1.36.12)
	$(call go-tool,google.golang.org/grpc/cmd/protoc-gen-go-grpc,v1.6.2)

tool-golangci-lint:
	$(call go-tool,github.com/golangci/golangci-lint/v2/cmd/golangci-lint,v2.15.0)

tool-nfpm:
	$(call go-tool,github.com/goreleaser/nfpm/v2/cmd/nfpm,v2.45.2)

tool-grpcurl:
	$(call go-tool,github.com/fullstorydev/grpcurl/cmd/grpcurl,v1.9.4)

tool-helm:
	$(call go-tool,helm.sh/helm/v4/cmd/helm,v4.3.2)
