package database

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/disk"
)

// migratedFrom is the fingerprint of the source that filled a shared store. It belongs to no tenant.
const migratedFrom Counter = "migrated_from"

// Source is one host's store, about to be copied to a shared one. Nothing in its data folder is
// written, and no daemon can start on that until Close.
type Source struct {
	// Copy has the records, in the latest format, and no blobs. Changes to it are copied too.
	Copy *Folder

	dir         string
	lock        *os.File
	fingerprint int64
}

// OpenSource locks the data folder at dir, and copies its records to a new one at scratch.
func OpenSource(ctx context.Context, dir, scratch string) (_ *Source, err error) {
	s := &Source{dir: dir}
	defer func() {
		if err != nil {
			err = errors.Join(disk.Classify(err), s.Close())
		}
	}()
	for _, name := range []string{formatName, recordsName, auditName} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return nil, fmt.Errorf("%w: name a single host's data folder, or an unpacked backup", err)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, sharedBlobsName)); err == nil {
		return nil, fmt.Errorf("the blobs of %s are not in it: name an unpacked `skillctl admin backup` instead", dir)
	}
	if s.lock, err = lock(dir); errors.Is(err, ErrLocked) {
		return nil, fmt.Errorf("%s: %w: stop it first, so that the copy lacks nothing", dir, ErrLocked)
	} else if err != nil {
		return nil, err
	}
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return nil, err
	}
	digest := sha256.New()
	// After a crash, the latest commits are only in the write-ahead logs.
	for _, name := range []string{formatName, recordsName, recordsName + "-wal", auditName, auditName + "-wal"} {
		if err := copyIfThere(filepath.Join(dir, name), filepath.Join(scratch, name), digest); err != nil {
			return nil, err
		}
	}
	s.fingerprint = int64(binary.BigEndian.Uint64(digest.Sum(nil))>>1) + 1
	if s.Copy, err = Open(ctx, Options{Dir: scratch}); err != nil {
		return nil, fmt.Errorf("in a copy of %s: %w", dir, err)
	}
	problems, err := s.Copy.Check(ctx)
	if len(problems) > 0 {
		return nil, fault.New(fault.StoreCorrupt, "%s is damaged: restore a backup (%s)", dir, problems[0])
	}
	return s, err
}

func copyIfThere(source, target string, digest io.Writer) error {
	from, err := os.Open(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.MultiWriter(to, digest), from)
	return errors.Join(err, to.Close())
}

// Close gives up the lock. The scratch folder is the caller's to remove.
func (s *Source) Close() (err error) {
	if s.Copy != nil {
		err = s.Copy.Close()
	}
	if s.lock != nil {
		err = errors.Join(err, unlock(s.lock))
	}
	return err
}

// Environments lists the blobs of the source's cached dependencies.
func (s *Source) Environments(ctx context.Context) blob.Live {
	return blob.InFolder(ctx, filepath.Join(s.dir, environmentsName))
}

// Migrated says what Migrate copied.
type Migrated struct {
	// Earlier means that an earlier call had copied this very source, and so nothing was left to do.
	Earlier bool
	Rows    int
	Blobs   blob.Usage
}

// Migrate copies a source into a shared store that is empty. The blobs go first, and then all
// records in one transaction. So an interrupted call leaves only unused blobs, which the next reuses.
func (f *Folder) Migrate(ctx context.Context, from *Source) (done Migrated, err error) {
	if earlier, err := migratedFrom.Get(f.Records.Latest(), ""); err != nil || earlier == from.fingerprint {
		return Migrated{Earlier: err == nil}, err
	}
	if err := f.Records.Read(ctx, func(tx *Tx) error { return f.checkUnused(ctx, tx, from) }); err != nil {
		return done, err
	}
	var batches []*blob.Batch
	for name, store := range f.blobFolders() {
		batch := (*store).NewBatch()
		defer batch.Release()
		copied, err := batch.CommitFolder(ctx, filepath.Join(from.dir, name))
		if err != nil {
			return done, fmt.Errorf("copy the blobs of %s: %w", name, err)
		}
		batches, done.Blobs = append(batches, batch), done.Blobs.Plus(copied)
	}
	err = f.Records.Write(ctx, func(tx *Tx) error {
		// Reading a large table back takes longer than a call's statement may.
		tx.conn.(*postgresConn).timeout = 0
		// A replica may have started meanwhile.
		if err := f.checkUnused(ctx, tx, from); err != nil {
			return err
		}
		if _, err := tx.Exec(`DELETE FROM counters`); err != nil {
			return err
		}
		for _, file := range from.Copy.sqliteFiles() {
			rows, err := copyTables(ctx, file, &DB{file}, tx)
			if done.Rows += rows; err != nil {
				return err
			}
		}
		for _, batch := range batches {
			if err := batch.Check(); err != nil {
				return err
			}
		}
		_, err := migratedFrom.Add(tx, "", from.fingerprint)
		return err
	})
	return done, err
}

func (f *Folder) checkUnused(ctx context.Context, tx *Tx, from *Source) error {
	for _, file := range from.Copy.sqliteFiles() {
		tables, err := file.tables(ctx)
		if err != nil {
			return err
		}
		for _, table := range tables {
			used, err := Exists(tx, `SELECT 1 FROM `+table.name+` LIMIT 1`)
			// A replica that was started and stopped may have left counters, which only follow the other tables.
			if used && table.name != "counters" {
				err = fault.New(fault.InvalidConfig, "the target holds other data (in its table %s), "+
					"so nothing was copied: name an empty database in store.database", table.name)
			}
			if err != nil {
				return err
			}
		}
	}
	replicas, err := f.Leases.Replicas()
	// An interrupted migration is a member for some seconds more, but has no address.
	if slices.ContainsFunc(replicas, func(r Replica) bool { return r.Address != "" }) {
		return fault.New(fault.InvalidConfig,
			"replicas are running on the target, so nothing was copied: stop them first")
	}
	return err
}
