// Package release owns the tests of what a release promised: that its clients,
// its configuration and its store work with today's daemon. `make test-release`
// takes the release from git, builds it, and runs these with only loopback.
//
// The release's own tests of skillctl, the Go packages, MCP and the Python client
// run with today's daemon in the place of theirs, but for two that forbid additions.
// In testdata/upgrade.txtar, the release's daemon fills a store and today's takes over.
//
// Both use today's runtime image, since the engine has one image of that name.
package release
