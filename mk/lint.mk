# Static checks.

.PHONY: lint check-portable

lint: tool-golangci-lint ## Run go vet and golangci-lint
	go vet $(PACKAGES)
	"$(TOOLS)/golangci-lint" run --allow-serial-runners $(PACKAGES)

# Nothing that it builds is run, so it saves the time of optimising.
check-portable: ## Check that everything builds for arm64, and skilld and skillctl for macOS
	GOOS=linux GOARCH=arm64 $(GO_BUILD) -gcflags 'all=-N -l' ./...
	GOOS=darwin GOARCH=arm64 $(GO_BUILD) -gcflags 'all=-N -l' ./cmd/... ./images/...
