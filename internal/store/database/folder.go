// Package database owns where records are kept: the data folder with its lock, the format and its
// migrations, the databases, the leases on what they hold, and backups of the whole. One host has
// two SQLite files, and replicas share one PostgreSQL database.
//
// It holds every table's definition, under schema/, so that one number describes the store. The
// queries belong to each table's owner, and serve both databases.
//
//   - Opening the store: folder.go, format.go, and instance.go for the data folder's lock and id.
//   - Running queries: db.go, which sqlite*.go and postgres*.go implement.
//   - What calls are using: lease.go and lock.go. Who the replicas are: membership.go.
//   - Keeping track of blobs: place.go, blobs.go and objects.go.
//   - Checks and backups: maintain.go. Moving to the other database: migrate.go and tables.go.
//
// A handle is one open [Folder], and so one replica's connections and leases. A term is one unbroken
// stretch of a handle's membership: when it ends, all of the handle's leases are void.
package database

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/store/blob"
	"github.com/skilld/skilld/internal/store/disk"
)

const (
	formatName       = "format"
	instanceName     = "instance"
	recordsName      = "skilld.db"
	auditName        = "audit.db"
	skillsName       = "skills"
	filesName        = "files"
	environmentsName = "environments"
	cacheName        = "blob-cache"
	tempName         = "tmp"
)

// Errors of Open, which are for the operator who starts the daemon.
var (
	ErrLocked      = errors.New("another skilld is using this data folder")
	ErrNewerFormat = errors.New("a newer skilld wrote this store")
	ErrForeign     = errors.New("not a skilld data folder")
)

// Options say where a store is.
type Options struct {
	// Dir is the data folder.
	Dir string
	// Database is a PostgreSQL URL, or empty for SQLite in the data folder.
	Database string
	// Blobs is where replicas share blobs, or nil for the data folder. BlobCache bounds the copies of
	// them in the data folder, in bytes.
	Blobs     blob.Objects
	BlobCache int64
	// Expiry is how long a replica stays a member without reaching PostgreSQL. Zero means 10 seconds.
	Expiry time.Duration
	// Log is told of outages and evictions. It may be nil.
	Log *zap.Logger
}

// Folder is a handle on an open data folder, which no other process can open.
type Folder struct {
	// Records holds what must survive a power cut: each commit is synced.
	Records *DB
	// Audit holds runs and the audit log. Its commits survive the daemon's death, but a power cut
	// or a crash of PostgreSQL may lose the latest: see [DB.Synced].
	Audit *DB
	// Leases holds what calls are using now.
	Leases *Leases
	// Collector is told of the blobs that are written, and of writes that find no room.
	Collector *blob.Collector
	// These are the blob folders. Each belongs to one package, which alone sweeps it.
	Skills, Files, Environments *blob.Store
	// Instance is 16 hex digits that stay the same across restarts. A copy of
	// the folder at another path has its own.
	Instance string
	// TempDir is for scratch files, and is emptied at each start.
	TempDir string
	// Format is the folder's format version.
	Format int

	dir     string
	options Options
	// cache is nil without Options.Blobs.
	cache *blob.Cache
	// server is nil with SQLite.
	server *postgres
	// lock is nil in a handle from NewHandle.
	lock *os.File
}

// Open locks the data folder, making it or bringing its format up to date if
// need be. A folder that it refuses is left untouched.
func Open(ctx context.Context, options Options) (*Folder, error) {
	return openWith(ctx, options, embeddedSchema())
}

func openWith(ctx context.Context, options Options, schema schema) (*Folder, error) {
	folder, place := &Folder{options: options}, "data folder "+options.Dir
	err := folder.prepare(options.Dir, schema)
	if err == nil {
		if err = folder.connect(ctx, nil, schema); options.Database != "" {
			place = "store.database"
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", place, errors.Join(disk.Classify(err), folder.Close()))
	}
	return folder, nil
}

// prepare locks the data folder, and makes all that is in it but the databases.
func (f *Folder) prepare(dir string, schema schema) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	dir, err := realPath(dir)
	if err != nil {
		return err
	}
	if f.lock, err = lock(dir); err != nil {
		return err
	}
	f.Format = schema.latest()
	if err := checkAndMarkFormat(dir, f.Format); err != nil {
		return err
	}
	// Scratch files go first, since after a crash they may be what fills the disk.
	f.TempDir = filepath.Join(dir, tempName)
	if err := errors.Join(os.RemoveAll(f.TempDir), os.Mkdir(f.TempDir, 0o700)); err != nil {
		return err
	}
	for name := range f.blobFolders() {
		if err := blob.Prepare(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	f.dir, f.Collector = dir, blob.NewCollector(dir)
	f.Instance, err = ensureInstance(dir)
	return err
}

// NewHandle returns a second handle on the folder, as a replica would have: it
// has its own connections and leases. Close it before the first.
func (f *Folder) NewHandle() (*Folder, error) {
	other := &Folder{
		Instance: f.Instance, TempDir: f.TempDir, Format: f.Format, Collector: f.Collector,
		dir: f.dir, options: f.options,
	}
	if err := other.connect(context.Background(), f, embeddedSchema()); err != nil {
		return nil, errors.Join(err, other.Close())
	}
	return other, nil
}

// connect opens the databases and the blob stores. first is the handle that has the folder's lock,
// or nil if that is this one.
func (f *Folder) connect(ctx context.Context, first *Folder, schema schema) (err error) {
	if f.options.Database != "" {
		err = f.connectPostgres(ctx, schema)
	} else {
		err = f.connectSQLite(first, schema)
	}
	if err != nil {
		return err
	}
	return f.openBlobs(ctx, first)
}

func (f *Folder) connectSQLite(first *Folder, schema schema) (err error) {
	if first != nil {
		f.Leases = newLeases(first.Leases.DB)
	} else if f.Leases, err = openLeasesInMemory(); err != nil {
		return err
	}
	if err := f.Leases.joinForGood(); err != nil {
		return err
	}
	onFull := f.Collector.NoteFull
	f.Records, err = openSQLite(f.dir, recordsName, schema, onFull, "synchronous(FULL)", "secure_delete(ON)")
	if err != nil {
		return err
	}
	// A checkpoint syncs audit.db, which is slow, so there is one only every few hundred runs.
	f.Audit, err = openSQLite(f.dir, auditName, schema, onFull, "synchronous(NORMAL)", "wal_autocheckpoint(4000)")
	return err
}

func (f *Folder) connectPostgres(ctx context.Context, schema schema) (err error) {
	// Only the handle with the folder's lock knows that the folder's earlier user is dead.
	instance := ""
	if f.lock != nil {
		instance = f.Instance
	}
	if f.server, err = openPostgres(ctx, f.options, instance, schema); err != nil {
		return err
	}
	f.Records, f.Audit, f.Leases = f.server.records, f.server.audit, f.server.leases
	return nil
}

// Shared reports whether the records are in PostgreSQL, where other replicas may be using them.
func (f *Folder) Shared() bool { return f.server != nil }

// LocalIP returns the address from which this host reaches PostgreSQL. It is loopback for a Unix
// socket, and for SQLite.
func (f *Folder) LocalIP() net.IP {
	if f.Shared() && f.server.localIP != nil {
		return f.server.localIP
	}
	return net.IPv4(127, 0, 0, 1)
}

func (f *Folder) blobFolders() map[string]**blob.Store {
	return map[string]**blob.Store{skillsName: &f.Skills, filesName: &f.Files, environmentsName: &f.Environments}
}

// Close ends the handle's leases, closes the databases and gives up the lock. It may be called more
// than once.
func (f *Folder) Close() error {
	var err error
	if f.Shared() {
		f.server.close()
	} else {
		err = f.closeSQLite()
	}
	if f.lock != nil {
		err = errors.Join(err, unlock(f.lock))
		f.lock = nil
	}
	return err
}

func (f *Folder) closeSQLite() (err error) {
	for _, db := range []*DB{f.Records, f.Audit} {
		if db != nil {
			err = errors.Join(err, db.engine.(*sqliteFile).close())
		}
	}
	if f.Leases != nil {
		f.Leases.leave()
	}
	if f.Leases != nil && f.lock != nil {
		err = errors.Join(err, f.Leases.engine.(sqliteMemory).close())
	}
	return err
}
