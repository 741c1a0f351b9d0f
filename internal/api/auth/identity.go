// Package auth owns who a caller is and what it may do: identities, scopes,
// end users and bearer tokens.
package auth

import (
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
)

// Scopes is a set of rights. None implies another, and the zero value allows nothing.
type Scopes uint8

// The scopes, and some sets of them.
const (
	Read Scopes = 1 << iota
	Run
	Install
	Admin

	// UserScopes lacks Install, since a skill that one user changed would run on every other's files.
	UserScopes    = Read | Run
	DefaultScopes = UserScopes | Install
	AllScopes     = DefaultScopes | Admin
)

// scopeNames is in the order of the bits.
const scopeNames = "read run install admin"

// ParseScopes reads scopes' names in any letter case. No names give no scopes.
func ParseScopes(names []string) (Scopes, error) {
	var scopes Scopes
	for _, name := range names {
		bit := slices.Index(AllScopes.Names(), strings.ToLower(strings.TrimSpace(name)))
		if bit < 0 {
			return 0, fault.New(fault.InvalidArgument, "there is no scope %.40q: choose from %s", name, AllScopes)
		}
		scopes |= 1 << bit
	}
	return scopes, nil
}

// Has reports whether the set holds all of other.
func (s Scopes) Has(other Scopes) bool { return s&other == other }

// Names returns the scopes' names, in a fixed order.
func (s Scopes) Names() []string {
	var names []string
	for bit, name := range strings.Fields(scopeNames) {
		if s.Has(1 << bit) {
			names = append(names, name)
		}
	}
	return names
}

func (s Scopes) String() string { return strings.Join(s.Names(), ", ") }

// Identity is an authenticated caller.
type Identity struct {
	Tenant string
	Scopes Scopes
	// User, if set, confines the caller to that end user's sessions, workspaces and records.
	User string
	// Operator means that the caller administers the host. None of the daemon's own tokens does.
	Operator bool
	// Subject names the caller in records: a token's id, say.
	Subject string
}

// Require refuses a caller that lacks any of the scopes.
func (i Identity) Require(scopes Scopes) error {
	if missing := scopes &^ i.Scopes; missing != 0 {
		return fault.New(fault.ScopeMissing,
			"the caller lacks the scope %s: ask the operator for a token that has it", missing).
			With("scope", missing.String())
	}
	return nil
}
