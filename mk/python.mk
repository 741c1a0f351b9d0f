# The Python client. Its own checks use the Debian packages that .ci/run installs,
# which are the oldest that it supports. The frameworks' tests use the newest.

PYTHON ?= /usr/bin/python3
PYTHON_CLIENT := clients/python
# The adapters to test, by their modules' names. The short form leaves out their slow type checks.
FRAMEWORKS ?= $(if $(filter -short,$(TESTFLAGS)),ag2,ag2 langchain openai_agents pydantic_ai)
FRAMEWORK_FLAGS = $(if $(filter -short,$(TESTFLAGS)),-k 'not test_types')

# Each framework, with its client for the scripted model.
packages-ag2 := 'ag2[openai]'
packages-langchain := langchain langchain-openai
packages-openai_agents := openai-agents
packages-pydantic_ai := 'pydantic-ai-slim[openai]'

# $(call python-protoc,DIR). The code of protoc 3.21 does not check protobuf's
# version, so it loads on every release from 4.21 on. Later ones demand their own.
python-protoc = protoc -I proto -I clients/proto --python_out=$(1) --pyi_out=$(1) \
	$(patsubst %,skilld/v1/%.proto,file report run skill session_service skill_service tool_service workspace_service) \
	skilld/_status.proto

.PHONY: gen-python lint-python test-python test-frameworks test-python-install

gen-python:
	$(call python-protoc,$(PYTHON_CLIENT)/src)

lint-python:
	cd $(PYTHON_CLIENT) && $(PYTHON) -m flake8 && $(PYTHON) -m mypy
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; $(call python-protoc,"$$fresh"); \
		for file in $$(cd "$$fresh" && find . -type f); do \
			diff -u "$(PYTHON_CLIENT)/src/$$file" "$$fresh/$$file" || { echo 'stale: run `make gen-clients`' >&2; exit 1; }; \
		done

# The tests import the installed package, so a file that it lacks fails them.
# pip builds in the folder that it is given, hence the copy.
test-python: build image ## Install the Python client in a scratch venv, and test it against bin/skilld
	@scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
		cp -r $(PYTHON_CLIENT) "$$scratch/source"; \
		$(PYTHON) -m venv --system-site-packages "$$scratch/venv"; \
		"$$scratch/venv/bin/pip" install --quiet --no-index --no-build-isolation "$$scratch/source"; \
		"$$scratch/venv/bin/python" -m pytest $(PYTHON_CLIENT) $(PYTESTFLAGS)

test-frameworks: build image ## Test the Python adapters in their frameworks, with a scripted model (FRAMEWORKS narrows them)
	@scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
		cp -r $(PYTHON_CLIENT) "$$scratch/source"; \
		$(PYTHON) -m venv "$$scratch/venv"; \
		"$$scratch/venv/bin/pip" install --quiet --no-compile --constraint $(PYTHON_CLIENT)/tests/constraints.txt \
			"$$scratch/source" pytest mypy $(foreach name,$(FRAMEWORKS),$(packages-$(name))); \
		scripts/loopback-only.sh "$$scratch/venv/bin/python" -m pytest \
			$(FRAMEWORKS:%=$(PYTHON_CLIENT)/tests/frameworks/test_%.py) $(FRAMEWORK_FLAGS) $(PYTESTFLAGS)

test-python-install: build image
	$(PYTHON) -m pytest -o pythonpath=src $(PYTHON_CLIENT)/tests/packaging $(PYTESTFLAGS)
