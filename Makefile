# `make help` lists the targets. Each does its own set-up. Targets for one
# topic live in a file of their own under mk/.

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := build
MAKEFLAGS += --no-builtin-rules --no-print-directory

PACKAGES ?= ./...
TESTFLAGS ?=
IMAGEFLAGS ?=

# The last release's tag, with the commits since then as build metadata.
VERSION ?= $(shell packaging/version.sh)
# Without cgo the programs are static, so they run on any Linux. Without gRPC's
# debug pages they start sooner.
GO_BUILD = CGO_ENABLED=0 go build -trimpath -tags grpcnotrace -ldflags '-X github.com/skilld/skilld/internal/plumbing/version.stamped=$(VERSION)'
# The init imports nothing that needs cgo. With no stamp its bytes are those that
# the tests build, and change only with its source: each change costs a new image.
GO_BUILD_INIT = go build -trimpath -buildvcs=false
# The init runs on the engine's host, which may be a virtual machine or another computer.
INIT_ARCH ?= $(or $(shell docker version --format '{{.Server.Arch}}' 2>/dev/null),$(shell go env GOARCH))

.PHONY: help build engine image test demo clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{printf "%-15s %s\n", $$1, $$2}'

build: ## Build bin/skilld, bin/skillctl and bin/skill-init
	$(GO_BUILD) -o bin/ ./cmd/skilld ./cmd/skillctl
	GOOS=linux GOARCH=$(INIT_ARCH) $(GO_BUILD_INIT) -o bin/ ./cmd/skill-init

engine: ## See that a Docker engine answers; for root on Debian or Ubuntu, install and start one
	@scripts/engine.sh

# With the programs' flags, the standard library is compiled once for both.
image: engine ## Build the runtime image unless it is current (IMAGEFLAGS=-force renews it)
	@CGO_ENABLED=0 go run -trimpath ./images/internal/build-image $(IMAGEFLAGS)

# Go's cache cannot see the engine or the image, hence -count=1. Packages share
# one engine, which more than two at a time only slow down.
test: image ## Run all tests, on the real engine too (PACKAGES and TESTFLAGS narrow them)
	go test -count=1 -p 2 -timeout 30m $(TESTFLAGS) $(PACKAGES)

# Neither the image nor the compiler keeps every core busy, so they go side by side.
demo: engine ## Find, install and run an example skill, with a daemon of its own
	@$(MAKE) -j2 --old-file=engine image build
	@examples/demo.sh

clean: ## Remove built programs and packages
	rm -rf bin dist

include $(sort $(wildcard mk/*.mk))
