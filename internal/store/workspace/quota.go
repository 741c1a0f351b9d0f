package workspace

import (
	"errors"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/database"
)

// Entries and names take room and memory that a quota on file sizes does not see.
const (
	maxEntries       = 200_000
	maxNameBytes     = 32 << 20
	maxTenantEntries = 2_000_000
	maxWorkspaces    = 10_000
)

// Limits bounds the size of files, in bytes. A commit that adds no bytes is always allowed, and the
// zero value allows only such commits.
type Limits struct {
	// Workspace bounds one workspace.
	Workspace int64
	// Tenant bounds the tenant's workspaces and skills together.
	Tenant int64
}

func exceeded(limit string, most int64, format string, args ...any) *fault.Error {
	return fault.New(fault.QuotaExceeded, format, args...).With("limit", limit).With("max", strconv.FormatInt(most, 10))
}

func overQuota(name string, quota int64) error {
	return exceeded("workspace", quota,
		"workspace %q would pass its quota of %d bytes: remove files from it, or ask the operator for more",
		ShortName(name), quota)
}

func tooManyEntries() error {
	return exceeded("files", maxEntries,
		"more than %d files, or %d bytes of paths: leave out what is not needed", maxEntries, maxNameBytes)
}

const (
	workspaceCount   database.Counter = "workspaces"
	workspaceEntries database.Counter = "workspace_entries"
)

// storage is the bytes that a tenant keeps.
type storage struct{ skills, workspaces int64 }

func readStorage(from database.Querier, tenant string) (storage, error) {
	skills, skillsErr := database.SkillBytes.Get(from, tenant)
	workspaces, err := database.WorkspaceBytes.Get(from, tenant)
	return storage{skills, workspaces}, errors.Join(skillsErr, err)
}

// updateUsage changes a tenant's counters as next replaces old, and refuses growth past a limit. A
// record with an id of zero stands for no workspace.
func updateUsage(tx *database.Tx, old, next record, limits Limits) error {
	tenant := old.tenant
	moreBytes, moreEntries := next.bytes-old.bytes, int64(next.entries-old.entries)
	moreWorkspaces := min(next.id, 1) - min(old.id, 1)

	skills, skillsErr := database.SkillBytes.Get(tx, tenant)
	bytes, bytesErr := database.WorkspaceBytes.Add(tx, tenant, moreBytes)
	if err := errors.Join(skillsErr, bytesErr); err != nil {
		return err
	}
	entries, err := workspaceEntries.Add(tx, tenant, moreEntries)
	if err != nil {
		return err
	}
	workspaces, err := workspaceCount.Add(tx, tenant, moreWorkspaces)
	room := max(limits.Tenant-skills, 0)
	switch {
	case err != nil:
		return err
	case moreBytes > 0 && next.bytes > limits.Workspace:
		return overQuota(next.name, limits.Workspace)
	case moreBytes > 0 && bytes > room:
		return exceeded("storage", room,
			"the tenant has room for %d bytes of workspaces: "+
				"remove workspaces or skills, or ask the operator for more storage",
			room)
	case moreEntries > 0 && entries > maxTenantEntries:
		return exceeded("files", maxTenantEntries,
			"the tenant's workspaces would hold more than %d files: remove some", maxTenantEntries)
	case moreWorkspaces > 0 && workspaces > maxWorkspaces:
		return exceeded("workspaces", maxWorkspaces, "the tenant has %d workspaces: remove some", maxWorkspaces)
	}
	return nil
}

// staging bounds what one writer or upload writes before its commit.
type staging struct {
	// share records the staged bytes, so that the tenant's other writers or uploads can count them.
	share *database.Lease
	// maxBytes bounds this one's bytes, and maxTogether the sum of the tenant's shares.
	maxBytes, maxTogether int64
	// refusal is the error for passing maxBytes.
	refusal error

	bytes          int64
	entries, names int
}

// doubled returns twice a size, without overflowing.
func doubled(bytes int64) int64 { return 2 * min(bytes, math.MaxInt64/4) }

// add checks an untrusted entry against the bounds before it reads a byte.
func (s *staging) add(batch *blob.Batch, entry filetree.Entry, content io.Reader) (filetree.Entry, error) {
	entry, err := entry.Clean()
	if err != nil {
		return filetree.Entry{}, err
	}
	s.entries++
	s.names += len(entry.Path) + len(entry.Target)
	if s.entries > 2*maxEntries || s.names > 2*maxNameBytes {
		return filetree.Entry{}, tooManyEntries()
	}
	if err := s.reserve(entry.Size); err != nil {
		return filetree.Entry{}, err
	}
	return batch.PutEntry(entry, content)
}

func (s *staging) reserve(size int64) error {
	if size > s.maxBytes-s.bytes {
		return s.refusal
	}
	if size == 0 {
		return nil
	}
	reserved, err := s.share.Reserve(size, s.maxTogether)
	if err != nil {
		return err
	}
	if reserved {
		s.bytes += size
		return nil
	}
	refusal := exceeded("storage", s.maxTogether/2,
		"what the tenant is writing would pass its storage: remove workspaces or skills, or write less at once")
	if size <= s.maxTogether-s.bytes { // It will fit once the tenant's other writes have ended.
		return refusal.Retry(time.Second)
	}
	return refusal
}
