# Search, measured with real embedding models on loopback. docs/search.md has the method.

MODELS ?= $(addprefix sentence-transformers/,all-MiniLM-L6-v2 all-mpnet-base-v2 paraphrase-multilingual-MiniLM-L12-v2)
ENCODER_SOURCE := test/searcheval/encoder

.PHONY: tool-encoder serve-encoder eval-search

tool-encoder:
	@cmp -s $(ENCODER_SOURCE)/requirements.txt "$(TOOLS)/encoder/requirements.txt" || { \
		echo "installing sentence-transformers" >&2; python3 -m venv "$(TOOLS)/encoder"; \
		"$(TOOLS)/encoder/bin/pip" install --quiet -r $(ENCODER_SOURCE)/requirements.txt >&2; \
		cp $(ENCODER_SOURCE)/requirements.txt "$(TOOLS)/encoder/"; }

# Prints the endpoint's URL, and serves until standard input closes.
serve-encoder: tool-encoder
	@"$(TOOLS)/encoder/bin/python" $(ENCODER_SOURCE)/serve.py "$(TOOLS)/encoder/vectors.db" $(MODELS)

# Without `|| exit`, bash would replace itself with go, and so close the server's input.
eval-search: ## Measure search on the labelled queries in the folder DATA (MODELS names the embedding models, or none)
	@$(if $(MODELS),coproc $(MAKE) serve-encoder; read -r url <&$${COPROC[0]};) \
		go run ./test/searcheval $(if $(MODELS),-url "$$url") "$(DATA)" $(MODELS) || exit
