package skillstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// Collect removes the files that no record and no hold needs, and returns the
// bytes that it freed. Installs and runs carry on meanwhile. While a manifest
// cannot be read it removes nothing, since any file may be that version's.
func (s *Store) Collect(ctx context.Context) (int64, error) {
	freed, err := s.blobs.Sweep(ctx, func(keep func(filetree.Hash)) error {
		if _, err := s.All(ctx); err != nil {
			return err
		}
		s.mu.RLock()
		named := slices.Collect(maps.Keys(s.namedBy))
		s.mu.RUnlock()
		// The leases are read after the records: see Hold.
		held, err := s.leases.Data(versionLeases)
		if err != nil {
			return err
		}
		for _, digest := range named {
			if err := errors.Join(context.Cause(ctx), s.eachBlob(digest, keep)); err != nil {
				return err
			}
		}
		for _, digest := range held {
			// Hold leases a version before it finds that it was collected, so the manifest may be gone.
			if err := s.eachBlob(filetree.Hash(digest), keep); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
	return freed.Bytes, err
}

func (s *Store) eachBlob(digest filetree.Hash, visit func(filetree.Hash)) error {
	visit(digest)
	tree, err := s.Tree(digest)
	for _, entry := range tree.Manifest {
		visit(entry.Hash)
	}
	return err
}

// Verify reads every version that a record names, and returns a line for each
// one that is not whole.
func (s *Store) Verify(ctx context.Context) ([]string, error) {
	type named struct {
		tenant string
		*Version
	}
	var versions []named
	report, err := s.blobs.Verify(ctx, func(keep func(filetree.Hash)) error {
		all, err := s.All(ctx)
		for _, tenant := range slices.Sorted(maps.Keys(all)) {
			sets := all[tenant]
			entries := slices.Concat(sets.Installed.Snapshot().Entries, sets.Served.Snapshot().Entries)
			for _, entry := range entries {
				for version := range entry.Versions() {
					versions = append(versions, named{tenant, version})
					// A damaged manifest shows in the report. After an outage its files would only go unchecked.
					if err := s.eachBlob(version.Digest, keep); errors.Is(err, fault.StoreUnavailable) {
						return err
					}
				}
			}
		}
		return err
	})
	if err != nil || len(report.Bad) == 0 {
		return nil, err
	}
	var problems []string
	for _, version := range versions {
		if damage := s.damage(version.Digest, report.Bad); damage != "" {
			problems = append(problems, fmt.Sprintf(
				"tenant %s, skill %q, version %s: %s: install that version again, or remove the skill",
				version.tenant, version.Name, version.Digest, damage))
		}
	}
	return problems, nil
}

// damage describes the first bad part of a version, if it has one.
func (s *Store) damage(digest filetree.Hash, bad map[filetree.Hash]string) string {
	if how, ok := bad[digest]; ok {
		return "its manifest is " + how
	}
	// An error now means that the version has since been removed and collected.
	tree, _ := s.Tree(digest)
	for _, entry := range tree.Manifest {
		if how, ok := bad[entry.Hash]; ok {
			return fmt.Sprintf("its file %q is %s", entry.Path, how)
		}
	}
	return ""
}
