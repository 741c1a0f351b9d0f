# The Python and TypeScript clients together.

.PHONY: gen-clients lint-clients test-clients

gen-clients: gen-python gen-typescript ## Regenerate the Python and TypeScript clients' code from proto/

lint-clients: lint-python lint-typescript ## Lint and type-check both clients, and check that their code is current

INSTALL_TESTS := $(if $(filter -short,$(TESTFLAGS)),,test-python-install test-typescript-install)

test-clients: test-python test-frameworks test-typescript $(INSTALL_TESTS) ## Test both clients, their adapters and their packages (TESTFLAGS=-short: no packages, and only AG2)

test-real: test-clients
