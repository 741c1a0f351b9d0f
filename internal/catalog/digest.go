package catalog

import (
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// DigestPrefix returns a typed digest, whole or not, as the start of a Hash's String.
func DigestPrefix(typed string) (string, error) {
	digits := strings.TrimPrefix(strings.ToLower(typed), "sha256:")
	if digits == "" || len(digits) > 2*len(filetree.Hash{}) || strings.Trim(digits, "0123456789abcdef") != "" {
		return "", fault.New(fault.InvalidArgument,
			"%.80q is not a digest: give one that `skillctl history` shows, or its first hex digits", typed)
	}
	return "sha256:" + digits, nil
}

// ExpandDigest returns the one version that begins as typed, of a skill or, with no name, of all
// that the tenant sees. A whole digest is returned as it is, and none as zero.
func (c *Catalog) ExpandDigest(tenant, name, typed string) (filetree.Hash, error) {
	if typed == "" {
		return filetree.Hash{}, nil
	}
	prefix, err := DigestPrefix(typed)
	if err != nil {
		return filetree.Hash{}, err
	}
	if whole, err := filetree.ParseHash(prefix); err == nil {
		return whole, nil
	}
	matches, err := c.namedOrAll(tenant, name)
	if err != nil {
		return filetree.Hash{}, err
	}
	var digests []string
	for _, found := range matches {
		for version := range found.Versions() {
			digest := version.Digest.String()
			if strings.HasPrefix(digest, prefix) && (version != found.Pending || !found.foreign) {
				digests = append(digests, digest)
			}
		}
	}
	of := "an installed skill"
	if name != "" {
		of = quoted([]string{name})
	}
	slices.Sort(digests)
	switch digests = slices.Compact(digests); len(digests) {
	case 0:
		return filetree.Hash{}, fault.New(fault.VersionNotFound,
			"no version of %s has a digest that begins %q: see `skillctl history`, or give the whole digest", of, typed)
	case 1:
		return filetree.ParseHash(digests[0])
	default:
		return filetree.Hash{}, fault.New(fault.ChoiceNeeded, "several versions of %s begin %q: give one of %s",
			of, typed, strings.Join(digests[:min(len(digests), maxSuggestions)], ", "))
	}
}

func (c *Catalog) namedOrAll(tenant, name string) (matches []match, err error) {
	if name != "" {
		return c.lookUp(tenant, name)
	}
	v, err := c.view(tenant)
	for _, set := range v {
		for _, entry := range set.Snapshot().Entries {
			matches = append(matches, match{set, entry})
		}
	}
	return matches, err
}
