package database

import (
	"cmp"
	"context"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/blob"
)

// blobLeases implements blob.Leases for one blob folder.
type blobLeases struct {
	leases   *Leases
	resource string
}

func (b blobLeases) New() blob.Lease { return b.leases.New(b.resource) }

func (b blobLeases) Lock(ctx context.Context) (unlock func(), err error) {
	return b.leases.Lock(ctx, b.resource+"/maintenance", AnyWaiters)
}

func (b blobLeases) Watch() (stop func(), err error) {
	err = b.leases.WriteFor(context.Background(), b.resource, func(tx *Tx) error {
		// An earlier watch's row is still there if deleting it failed.
		if _, err := tx.Exec(`DELETE FROM watches WHERE resource = ?`, b.resource); err != nil {
			return err
		}
		_, err := tx.Exec(`INSERT INTO watches (resource, owner) VALUES (?, ?)`, b.resource, b.leases.Owner)
		if err != nil {
			return err
		}
		_, err = tx.Exec(`INSERT INTO watched SELECT resource, data FROM leases WHERE resource = ?`, b.resource)
		return err
	})
	return func() {
		_ = b.leases.exec(b.resource, `DELETE FROM watches WHERE resource = ? AND owner = ?`, b.resource, b.leases.Owner)
	}, err
}

func (b blobLeases) Decide(hash filetree.Hash, remove func(leased [][]byte) (bool, error)) error {
	return b.leases.WriteFor(context.Background(), b.resource, func(tx *Tx) error {
		// A replica's watch ends with its term.
		watching, err := Exists(tx, `SELECT 1 FROM watches WHERE resource = ? AND owner = ?`,
			b.resource, b.leases.Owner)
		if !watching {
			return cmp.Or(err, errTermOver())
		}
		var leased [][]byte
		err = tx.Each(AppendTo(&leased), `DELETE FROM watched WHERE resource = ? RETURNING data`, b.resource)
		if err != nil {
			return err
		}
		removed, err := remove(leased)
		if removed {
			_, err = tx.Exec(clearSuspect, b.resource, hash[:])
		}
		return err
	})
}

const clearSuspect = `DELETE FROM suspect_blobs WHERE resource = ? AND hash = ?`

func (b blobLeases) SetSuspect(hash filetree.Hash, suspect bool) error {
	if !suspect {
		return b.leases.exec(b.resource, clearSuspect, b.resource, hash[:])
	}
	return b.leases.exec(b.resource, `INSERT INTO suspect_blobs (resource, hash) VALUES (?, ?) ON CONFLICT DO NOTHING`,
		b.resource, hash[:])
}

func (b blobLeases) IsSuspect(hash filetree.Hash) (bool, error) {
	return Exists(b.leases.Latest(),
		`SELECT 1 FROM suspect_blobs WHERE resource = ? AND hash = ?`, b.resource, hash[:])
}
