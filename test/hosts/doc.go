// Package hosts owns the tests that run real MCP hosts, and MCP's conformance suite,
// against a daemon. `make test-hosts` installs them and runs these.
//
// All runs in a network namespace that has only loopback. The model is scripted, and
// the tests assert on what it was sent.
package hosts
