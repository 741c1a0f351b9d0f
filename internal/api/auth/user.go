package auth

import (
	"strings"

	"github.com/skilld/skilld/fault"
)

// maxUserBytes is OpenID Connect's bound on a subject, and fits any e-mail address.
const maxUserBytes = 255

// CheckUser refuses what cannot name an end user. A name must pass unchanged through gRPC's metadata
// and HTTP's headers, where spaces are trimmed and a comma joins two values.
func CheckUser(name string) error {
	unfit := func(r rune) bool { return r <= ' ' || r > '~' || r == ',' }
	switch {
	case name == "":
		return fault.New(fault.InvalidArgument, "the user's name is empty: give one, or leave the user out")
	case len(name) > maxUserBytes || strings.ContainsFunc(name, unfit):
		return fault.New(fault.InvalidArgument,
			"a user's name must be at most %d ASCII letters, digits and signs, with no space or comma: "+
				"percent-encode or hash any other", maxUserBytes)
	}
	return nil
}

// Confine returns the identity narrowed to one end user. One that is confined already stays as it
// is, and cannot name another.
func (i Identity) Confine(user string) (Identity, error) {
	if err := CheckUser(user); err != nil || user == i.User {
		return i, err
	}
	if i.User != "" {
		return i, fault.New(fault.ScopeMissing, "the caller is confined to one user, and cannot name another")
	}
	i.User, i.Operator, i.Scopes = user, false, i.Scopes&UserScopes
	return i, nil
}
