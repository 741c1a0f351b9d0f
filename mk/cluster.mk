# A real Kubernetes cluster of one node, in namespaces of its own. It needs root.

CLUSTER_SH = "$(CURDIR)/scripts/cluster/cluster.sh"
# The tests run on the cluster's network, which has no way out, so they are compiled outside it.
CLUSTER_TEST = PATH="$(TOOLS):$$PATH" go test -count=1 -v -timeout 30m -exec '$(CLUSTER_SH) exec'

.PHONY: cluster cluster-stop test-cluster

cluster: image daemon-image ## Start a Kubernetes cluster of one node, with the daemon's and the runtime image
	@TOOLS="$(TOOLS)" $(CLUSTER_SH) start
	$(CLUSTER_SH) import skilld-runtime:latest skilld:latest

cluster-stop: ## Stop that cluster, and remove all that it made
	@$(CLUSTER_SH) stop

test-cluster: tool-helm shared-install ## Test the kubernetes back end, the Helm chart and its manual, on that cluster (TESTFLAGS narrows the first two)
	trap '$(CLUSTER_SH) stop' EXIT; $(MAKE) cluster; \
		$(CLUSTER_TEST) -p 1 $(TESTFLAGS) ./internal/sandbox/kubernetes ./test/cluster; \
		$(CLUSTER_TEST) ./test/manual -run '^TestKubernetes$$'
