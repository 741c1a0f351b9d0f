// Package chaos puts replicas under mixed load while they, their database and their bucket fail,
// records every call, and checks that history.
//
// load_test.go makes the calls and fleet_test.go the faults. history.go is the record, and check.go
// judges it from that alone.
package chaos
