// Package console tests the console in headless Chromium, against a real daemon.
//
// To look at every page in both themes and on a narrow window:
//
//	go test ./test/console -run TestPages -screenshots /some/folder
package console
