package workspace

import (
	"regexp"
	"strings"

	"github.com/skilld/skilld/fault"
)

// The store knows a workspace as NAME, or as USER/NAME if it is an end user's. A session's files
// outside its working folder are a workspace too, under the session's name with sessionSuffix. No
// caller can spell those forms, since a name has neither "/" nor ":".
const sessionSuffix = ":session"

var namePattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)

// CheckName refuses what cannot name a workspace.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fault.New(fault.InvalidArgument,
			`workspace name %.140q is not allowed: use 1 to 128 letters, digits, ".", "_" and "-"`, name)
	}
	return nil
}

// StoredName checks a name that a caller gave, and returns the one that the Store's methods take.
func StoredName(user, name string) (string, error) {
	if err := CheckName(name); err != nil || user == "" {
		return name, err
	}
	return user + "/" + name, nil
}

// SessionFiles returns the stored name of a session's files, given the session's own StoredName.
func SessionFiles(session string) string { return session + sessionSuffix }

// SplitName undoes StoredName. It returns false for a session's files.
func SplitName(stored string) (user, name string, ok bool) {
	slash := strings.LastIndexByte(stored, '/')
	return stored[:max(slash, 0)], stored[slash+1:], !strings.HasSuffix(stored, sessionSuffix)
}

// ShortName returns a stored name as its caller knows it.
func ShortName(stored string) string {
	_, name, _ := SplitName(stored)
	return name
}

// checkStoredName refuses what neither StoredName nor SessionFiles returns.
func checkStoredName(stored string) error {
	return CheckName(ShortName(strings.TrimSuffix(stored, sessionSuffix)))
}
