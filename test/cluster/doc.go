// Package cluster tests the Helm chart on a real cluster, with PostgreSQL and a
// bucket. `make test-cluster` runs it. It has no code but those tests.
package cluster
