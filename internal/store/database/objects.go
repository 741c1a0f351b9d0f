package database

import (
	"context"
	"errors"
	"math/bits"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
)

// objectIndex implements blob.Index for one blob store, on the table objects.
type objectIndex struct {
	db    *DB
	store string
}

const (
	// objectLocks is how many locks a store's hashes are spread over. PostgreSQL has room for 64 a transaction.
	objectLocks   = 32
	objectColumns = `hash, upload, size, state, version`
	oneObject     = ` WHERE store = ? AND hash = ? AND upload = ?`
)

func (x objectIndex) key(object blob.Object) []any {
	return []any{x.store, object.Hash[:], object.Upload}
}

// write keeps out the other changes to the same blobs. Every commit of files waits for the disk here,
// so one lock for the whole index would bound all replicas together to a few hundred a second.
func (x objectIndex) write(ctx context.Context, objects []blob.Object, change func(*Tx) error) error {
	return x.db.write(ctx, beside("objects/"+x.store), func(tx *Tx) error {
		if conn, ok := tx.conn.(*postgresConn); ok {
			parts := make([]int32, len(objects))
			for i, object := range objects {
				parts[i] = int32(object.Hash[0] % objectLocks)
			}
			// One order for all rules out a deadlock.
			slices.Sort(parts)
			conn.queue(`SELECT pg_advisory_xact_lock(hashtext(?), part) FROM unnest(?::int[]) AS part`,
				x.store, slices.Compact(parts))
		}
		return change(tx)
	})
}

// among returns a condition for the store's objects that have any of the hashes, and its arguments.
// It repeats a hash up to a power of two, so that few statements are ever prepared.
func (x objectIndex) among(hashes []filetree.Hash) (condition string, args []any) {
	count := 1 << bits.Len(uint(len(hashes)-1))
	args = append(args, x.store)
	for i := range count {
		args = append(args, hashes[min(i, len(hashes)-1)][:])
	}
	return ` WHERE store = ? AND hash IN (?` + strings.Repeat(", ?", count-1) + `)`, args
}

func hashesOf(objects []blob.Object) []filetree.Hash {
	hashes := make([]filetree.Hash, len(objects))
	for i, object := range objects {
		hashes[i] = object.Hash
	}
	return hashes
}

func scanObjects(visit func(blob.Object)) func(Rows) error {
	return func(rows Rows) error {
		var (
			object blob.Object
			hash   []byte
			state  string
		)
		if err := rows.Scan(&hash, &object.Upload, &object.Size, &state, &object.Version); err != nil {
			return err
		}
		copy(object.Hash[:], hash)
		object.State = blob.State(state)
		visit(object)
		return nil
	}
}

func (x objectIndex) Find(ctx context.Context, hashes []filetree.Hash) (map[filetree.Hash]blob.Object, error) {
	found := map[filetree.Hash]blob.Object{}
	condition, args := x.among(hashes)
	return found, x.db.Each(ctx, scanObjects(func(object blob.Object) {
		if found[object.Hash].State != blob.Stored {
			found[object.Hash] = object
		}
	}), `SELECT `+objectColumns+` FROM objects`+condition+` AND state IN ('stored', 'suspect')`, args...)
}

func (x objectIndex) All(ctx context.Context) (all []blob.Object, err error) {
	err = x.db.Each(ctx, scanObjects(func(object blob.Object) { all = append(all, object) }),
		`SELECT `+objectColumns+` FROM objects WHERE store = ?`, x.store)
	return all, err
}

func (x objectIndex) Claim(ctx context.Context, wanted []blob.Object) (map[filetree.Hash]blob.Object, error) {
	stored := map[filetree.Hash]blob.Object{}
	condition, args := x.among(hashesOf(wanted))
	return stored, x.write(ctx, wanted, func(tx *Tx) error {
		err := tx.Each(scanObjects(func(object blob.Object) { stored[object.Hash] = object }),
			`UPDATE objects SET version = version + 1`+condition+` AND state = 'stored' RETURNING `+objectColumns,
			args...)
		if err != nil {
			return err
		}
		lacking := slices.DeleteFunc(slices.Clone(wanted), func(object blob.Object) bool {
			return stored[object.Hash].State == blob.Stored
		})
		return ExecEach(tx, `INSERT INTO objects (store, `+objectColumns+`) VALUES (?, ?, ?, ?, 'writing', 0)`,
			lacking, func(object blob.Object) []any { return append(x.key(object), object.Size) })
	})
}

func (x objectIndex) Publish(ctx context.Context, written []blob.Object) (ok bool, err error) {
	condemned := errors.New("an object was condemned")
	condition, args := x.among(hashesOf(written))
	err = x.write(ctx, written, func(tx *Tx) error {
		_, err := tx.Exec(`UPDATE objects SET state = 'garbage'`+condition+` AND state IN ('stored', 'suspect')`,
			args...)
		if err != nil {
			return err
		}
		changed, err := tx.Exec(`UPDATE objects SET state = 'stored', version = version + 1`+condition+
			` AND state = 'writing' AND upload = ?`, append(args, written[0].Upload)...)
		if err == nil && int(changed) != len(written) {
			return condemned
		}
		return err
	})
	if errors.Is(err, condemned) {
		return false, nil
	}
	return err == nil, err
}

func (x objectIndex) Distrust(ctx context.Context, object blob.Object) error {
	return x.write(ctx, []blob.Object{object}, func(tx *Tx) error {
		_, err := tx.Exec(`UPDATE objects SET state = 'suspect'`+oneObject+` AND state = 'stored'`, x.key(object)...)
		return err
	})
}

func (x objectIndex) Condemn(ctx context.Context, objects []blob.Object) (garbage []blob.Object, err error) {
	condition, args := x.among(hashesOf(objects))
	err = x.write(ctx, objects, func(tx *Tx) error {
		err := ExecEach(tx, `UPDATE objects SET state = 'garbage'`+oneObject+` AND version = ?`,
			objects, func(object blob.Object) []any { return append(x.key(object), object.Version) })
		if err != nil {
			return err
		}
		// Other objects of these blobs may be garbage too, which does not make them this caller's.
		asked := map[blob.Object]bool{}
		for _, object := range objects {
			asked[blob.Object{Hash: object.Hash, Upload: object.Upload}] = true
		}
		return tx.Each(scanObjects(func(object blob.Object) {
			if asked[blob.Object{Hash: object.Hash, Upload: object.Upload}] {
				garbage = append(garbage, object)
			}
		}), `SELECT `+objectColumns+` FROM objects`+condition+` AND state = 'garbage'`, args...)
	})
	if err != nil {
		return nil, err
	}
	return garbage, nil
}

func (x objectIndex) Forget(ctx context.Context, objects []blob.Object) error {
	return x.write(ctx, objects, func(tx *Tx) error {
		return ExecEach(tx, `DELETE FROM objects`+oneObject, objects, x.key)
	})
}
