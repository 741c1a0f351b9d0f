# What a release consists of, and the trials of installing it.

PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
DIST ?= $(CURDIR)/dist
MAINTAINER ?= The skilld project

# `sudo make engine` may have no Go on its PATH, and needs none.
NATIVE := linux-$(shell go env GOARCH 2>/dev/null)
# Each platform's files, laid out as in its archive.
STAGE = $(DIST)/stage

.PHONY: dist chart daemon-image test-install completions

dist: $(PLATFORMS:%=archive-%) $(patsubst %,deb-%,$(filter linux-%,$(PLATFORMS))) chart ## Build archives, .deb packages and the Helm chart in dist/ (PLATFORMS narrows them)
	rm -rf $(STAGE)
	cd $(DIST) && sha256sum skilld_$(VERSION:v%=%)_* >SHA256SUMS

daemon-image: engine stage-$(NATIVE) ## Build skilld:latest, an image of the daemon itself
	go run ./images/internal/build-image -daemon $(STAGE)/$(NATIVE) $(IMAGEFLAGS)

test-install: image ## Install from the .deb, the archive, the daemon's image and `go install`, and run a script from each
	@packaging/test/run.sh

completions: build
	@for program in skilld skillctl; do \
		for file in bash/$$program zsh/_$$program fish/$$program.fish; do \
			mkdir -p $(STAGE)/completions/$${file%/*}; \
			bin/$$program completion $${file%/*} >$(STAGE)/completions/$$file; \
		done; \
	done

# The init is for Linux in every archive. A Mac's engine has the Mac's architecture.
stage-%: linux = $(filter linux-%,$*)
stage-%: platform = GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*))
stage-%: completions
	@rm -rf $(STAGE)/$* && mkdir -p $(STAGE)/$*
	$(platform) $(GO_BUILD) -o $(STAGE)/$*/ ./cmd/skillctl ./cmd/skilld
	$(platform) GOOS=linux $(GO_BUILD_INIT) -o $(STAGE)/$*/ ./cmd/skill-init
	@cp -R LICENSE docs $(STAGE)/completions packaging/skilld.yaml $(if $(linux),packaging/skilld.service) $(STAGE)/$*/
	@chmod -R u=rwX,go=rX $(STAGE)/$*

archive-%: name = skilld_$(VERSION:v%=%)_$(subst -,_,$*)
archive-%: stage-%
	tar -C $(STAGE) --sort=name --owner=root:0 --group=root:0 --transform 's/^$*/$(name)/' -czf $(DIST)/$(name).tar.gz $*

# A packaged chart is only an archive, so this needs no Helm.
chart:
	@rm -rf $(STAGE)/chart && mkdir -p $(STAGE) && cp -R packaging/helm/skilld $(STAGE)/chart
	@sed -i -E 's/^(version|appVersion): .*/\1: "$(VERSION:v%=%)"/' $(STAGE)/chart/Chart.yaml
	tar -C $(STAGE) --sort=name --owner=root:0 --group=root:0 --transform 's/^chart/skilld/' \
		-czf $(DIST)/skilld_$(VERSION:v%=%)_chart.tgz chart

# To dpkg, a tilde marks a pre-release.
deb-linux-%: stage-linux-% tool-nfpm
	@cp -R packaging/deb $(STAGE)/
	@cat packaging/skilld.yaml packaging/deb/store.yaml >$(STAGE)/deb/skilld.yaml && chmod 644 $(STAGE)/deb/skilld.yaml
	cd $(STAGE)/linux-$* && ARCH=$* VERSION='$(subst -,~,$(VERSION:v%=%))' MAINTAINER='$(MAINTAINER)' \
		"$(TOOLS)/nfpm" package --config ../deb/nfpm.yaml --target $(DIST)/skilld_$(VERSION:v%=%)_$*.deb
