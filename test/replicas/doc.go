// Package replicas tests daemons that share a store: real processes, on a real PostgreSQL, bucket and engine.
// Each test has two, and calls the one that does not have what it asks for.
package replicas
